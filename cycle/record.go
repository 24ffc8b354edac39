package cycle

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/belay/belay/internal/mark"
)

const (
	recordVersion = 1
	// recordLimit keeps a record within what Kubernetes allows for annotations.
	recordLimit = 250 << 10
	// readLag is how long a read from AWS is suspected of being older than a change
	// of ours, and how long a request with no answer may take to be applied.
	readLag = 75 * time.Second
)

func recent(t time.Time) bool { return time.Since(t) < readLag }

func latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }

// record is all that a cycle remembers between two polls. It is the note on the
// group's Lease, and each change to AWS is written here before it is requested.
type record struct {
	Version int    `json:"version"`
	Group   string `json:"group"`
	Attempt string `json:"attempt"`
	// Key and Input are digests, of the caller's key and of what it asked for.
	Key       string `json:"key,omitempty"`
	Input     string `json:"input,omitempty"`
	BatchSize int    `json:"batchSize"`
	Detach    bool   `json:"detach,omitempty"`
	RaiseMax  bool   `json:"raiseMax,omitempty"`

	Phase phase `json:"phase"`
	// Since is when the batch, the undo or the pause between batches began.
	Since time.Time `json:"since,omitzero"`
	// Changed is when AWS was last asked to change the group's sizes or members.
	Changed time.Time `json:"changed,omitzero"`
	// Marked is the deadline of the marks in AWS. It is zero if they are due.
	Marked time.Time `json:"marked,omitzero"`
	Max    *maxRaise `json:"max,omitempty"`
	// Surplus is what finished batches added to the desired size, and could not give back.
	Surplus int `json:"surplus,omitempty"`

	Batch    *batch    `json:"batch,omitempty"`
	Todo     []Node    `json:"todo,omitempty"`
	Replaced []Node    `json:"replaced,omitempty"`
	Skipped  []skipped `json:"skipped,omitempty"`
}

// skipped is a [Node] as the record stores one that was passed over.
type skipped struct {
	InstanceID string `json:"instanceID"`
	Name       string `json:"name,omitempty"`
	Message    string `json:"reason,omitempty"`
}

type phase string

const (
	phaseRunning phase = "running"
	phaseHeld    phase = "held" // stopped, or kept after a failure
	phaseUndoing phase = "undoing"
	phaseDone    phase = "done" // recorded only under a key
)

// maxRaise is our change to the group's maximum.
type maxRaise struct {
	From int `json:"from"`
	To   int `json:"to"`
	// Prior is what To replaced, which may be an earlier raise.
	Prior int `json:"prior"`
}

// batch is the nodes being replaced. Its amounts are in the group's units of capacity.
type batch struct {
	Began time.Time `json:"began"`
	Old   []*member `json:"old"`
	// New holds the instances that the group has listed since, and Before the others.
	// AWS doesn't say whose request an instance answers, and any will do.
	New    []*member `json:"new,omitempty"`
	Before []string  `json:"before"`

	// Desired is the size that the batch began with. Giving back stops there.
	Desired int `json:"desired"`
	// Wanted is what is still to be added to the desired size.
	Wanted int `json:"wanted,omitempty"`
	// Raising is the size that a request with no answer yet asked for, to add Wanted.
	Raising int `json:"raising,omitempty"`
	// Added is what we have added to the desired size, and not given back.
	Added int `json:"added,omitempty"`
	// Unproven is true if some of Added was seen without AWS having answered, or the
	// batch was rebuilt from marks.
	Unproven bool `json:"unproven,omitempty"`

	// Waiting is since when too few replacements are ready, and Short since when too
	// few are even on their way.
	Waiting time.Time `json:"waiting,omitzero"`
	Short   time.Time `json:"short,omitzero"`
	// Filled is when every replacement had last been launched. Earlier failures were made up for.
	Filled time.Time `json:"filled,omitzero"`
}

// member is one instance of a batch.
type member struct {
	Node
	// ProviderID pins the Node, since a new instance can inherit its name.
	ProviderID string `json:"providerID,omitempty"`
	Units      int    `json:"units"`
	Protected  bool   `json:"protected,omitempty"`
	Healthy    bool   `json:"healthy,omitempty"`

	// Tagged is true if the instance may carry our mark, and Out while it is detached.
	Tagged bool `json:"tagged,omitempty"`
	Out    bool `json:"out,omitempty"`
	// Sent is a request whose outcome is not known. At is when the last one was
	// made or, before any, when a new instance was first listed.
	Sent request   `json:"sent,omitempty"`
	At   time.Time `json:"at,omitzero"`
	Fate fate      `json:"fate,omitempty"`
}

type request string

const (
	requestDetach    request = "detach"
	requestAttach    request = "attach"
	requestTerminate request = "terminate"
	requestShrink    request = "shrink" // terminate, with a decrement
)

type fate string

const (
	fateTerminated fate = "terminated" // at our request
	fateRemoved    fate = "removed"    // and its Node deleted
	fateLost       fate = "lost"       // by somebody else's doing
)

func (m *member) alive() bool { return m.Fate == "" }

// retired reports whether we have terminated the instance.
func (m *member) retired() bool { return m.Fate == fateTerminated || m.Fate == fateRemoved }

// terminating reports whether the instance may be terminating at our request.
func (m *member) terminating() bool { return m.Sent == requestTerminate || m.Sent == requestShrink }

func (b *batch) members() []*member {
	if b == nil {
		return nil
	}
	return slices.Concat(b.Old, b.New)
}

// adding reports whether the desired size is, or may be, higher for the batch, which may be nil.
func (b *batch) adding() bool { return b != nil && (b.Added > 0 || b.Raising != 0) }

// current returns the old nodes that are yet to be reported as replaced or skipped.
func (b *batch) current() (nodes []Node) {
	if b == nil {
		return nil
	}
	for _, m := range filter(b.Old, (*member).alive) {
		nodes = append(nodes, m.Node)
	}
	return nodes
}

func filter(members []*member, test func(*member) bool) []*member {
	return slices.DeleteFunc(slices.Clone(members), func(m *member) bool { return !test(m) })
}

func units(members []*member) (sum int) {
	for _, m := range members {
		sum += m.Units
	}
	return sum
}

func ids(members []*member) (all []string) {
	for _, m := range members {
		all = append(all, m.InstanceID)
	}
	return all
}

func (r *record) String() string {
	text, _ := json.Marshal(r) // it holds nothing that can fail
	return string(text)
}

// parseRecord reads the note on a group's Lease. It returns nil if there is none.
func parseRecord(group, note string) (*record, error) {
	if note == "" {
		return nil, nil
	}
	var r record
	err := json.Unmarshal([]byte(note), &r)
	switch {
	case r.Version > recordVersion:
		return nil, fmt.Errorf("%w: format %d", mark.ErrNewer, r.Version)
	case err != nil:
		return nil, fmt.Errorf("%w: %w", mark.ErrUnreadable, err)
	case r.Version < 1, r.Group != group, r.Attempt == "", r.BatchSize < 1, slices.Contains(r.Batch.members(), nil),
		!slices.Contains([]phase{phaseRunning, phaseHeld, phaseUndoing, phaseDone}, r.Phase):
		return nil, fmt.Errorf("%w: it is no record of a cycle of this group", mark.ErrUnreadable)
	}
	return &r, nil
}
