package engine

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/belay/belay"
)

// Workload is what runs on the instances. Its methods don't wait, can be repeated, and
// go by the last Read. Those about one member may be called for several at once.
type Workload interface {
	// Read reads the members' hosts, or with all every host that there is.
	Read(ctx context.Context, members []*Member, all bool) (Hosts, error)
	// Validate refuses options that are wrong for one of the nodes. It makes no request.
	Validate([]Node) error
	// DryRun fails if the members' drains are bound to.
	DryRun(ctx context.Context, members []*Member) error

	// Guard shields a host from scale-down, and renews the roll's marks on it.
	Guard(ctx context.Context, m *Member) error
	// Ready returns what keeps a schedulable replacement from taking work, or "".
	Ready(ctx context.Context, m *Member) (whyNot string, err error)
	// Cordon stops new work from going to a host.
	Cordon(ctx context.Context, m *Member) error
	// Drain asks a cordoned host's work to leave, and returns what remains, or "".
	Drain(ctx context.Context, m *Member) (remaining string, err error)
	// MayTerminate asks the caller whether a drained old member may go.
	MayTerminate(ctx context.Context, m *Member) (bool, error)
	// Empty reports whether live reads show a host still cordoned and drained.
	Empty(ctx context.Context, m *Member) (bool, error)
	// Forget removes the host of an instance that is terminating.
	Forget(ctx context.Context, m *Member) error

	// Uncordon and Unguard read the host afresh, and report whether it had a change
	// of the roll's to take back, even if they then fail. A host that is doomed stays cordoned.
	Uncordon(ctx context.Context, m *Member, doomed bool) (found bool, err error)
	Unguard(ctx context.Context, m *Member) (found bool, err error)

	// Remedies returns the commands for what is left on the named host.
	Remedies(host string) Remedies
}

// Remedies is the shell commands that deal with a host by hand.
type Remedies struct{ Describe, Unguard, Forget string }

// Host is an instance as its workload knows it, such as a Node.
type Host struct {
	Name string
	// ProviderID pins the host, since a new instance can inherit its name.
	ProviderID string
	// Schedulable is true if it takes work, and nobody is about to remove it.
	Schedulable bool
	// Cordoned is true under the roll's own cordon, and Doomed if AWS is taking the instance.
	Cordoned, Doomed bool
	// Guarded is true under anybody's guard, and Mark is the mark beside a roll's.
	Guarded bool
	Mark    Mark
}

// Hosts is one read of a workload.
type Hosts struct {
	ByInstance map[string]Host
	// Unidentified is when the newest host appeared that names no instance.
	Unidentified time.Time
}

// ErrRefused is the class of a drain that the caller's options don't allow.
var ErrRefused = errors.New("refused")

func cordonOf(m *Member) belay.Resource {
	return belay.Resource{Kind: belay.KindCordon, ID: cmp.Or(m.Name, m.InstanceID)}
}
