package drain

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/kubenode"
	"github.com/belay/belay/internal/mark"
	"github.com/belay/belay/internal/remedy"
)

// TaintKey is the key of the taint that [DrainOptions.Taint] adds.
const TaintKey = "belay/draining"

const (
	opCordon mark.Op = "cordon"

	fieldKey    mark.Field = "key"    // digest of the owner's key, if any
	fieldAdded  mark.Field = "added"  // the parts that undo removes, joined by "+"
	fieldSince  mark.Field = "since"  // when a part was last added, in Unix seconds
	fieldDoomed mark.Field = "doomed" // "true", or absent
)

// parts is a set of the changes that make up a cordon.
type parts uint8

const (
	partCordon parts = 1 << iota
	partLabel
	partTaint
)

// partNames is what a mark calls each part, by bit.
func partNames() []string { return []string{"cordon", "label", "taint"} }

func (p parts) has(part parts) bool { return p&part != 0 }

// pick returns the items, one for each bit, of the parts in p.
func (p parts) pick(items []string) (picked []string) {
	for bit, item := range items {
		if p.has(1 << bit) {
			picked = append(picked, item)
		}
	}
	return picked
}

// cordonMark is a cordon's mark.
type cordonMark struct {
	attempt  string
	deadline time.Time // zero if held
	key      string
	added    parts
	since    time.Time
	doomed   bool
}

func digest(key string) string {
	if key == "" {
		return ""
	}
	return mark.Digest(key)
}

func (c *cordonMark) mark() mark.Mark {
	return mark.Mark{Op: opCordon, Attempt: c.attempt, Deadline: c.deadline}
}

func (c *cordonMark) String() string {
	m := c.mark().With(fieldSince, strconv.FormatInt(c.since.Unix(), 10))
	if c.key != "" {
		m = m.With(fieldKey, c.key)
	}
	if c.doomed {
		m = m.With(fieldDoomed, "true")
	}
	return m.With(fieldAdded, strings.Join(c.added.pick(partNames()), "+")).String()
}

func (c *cordonMark) state() belay.MarkState {
	if c.doomed {
		return belay.MarkHeld
	}
	return c.mark().State()
}

// readCordonMark returns the node's mark, or nil if it has none or it is unreadable.
func readCordonMark(node *corev1.Node) (*cordonMark, error) {
	text, marked := node.Annotations[opCordon.Annotation()]
	if !marked {
		return nil, nil
	}
	m, err := mark.Parse(opCordon, text)
	if err != nil {
		return nil, err
	}
	since, err := strconv.ParseInt(m.Fields[fieldSince], 10, 40)
	if err != nil {
		return nil, fmt.Errorf("%w: bad time %q", mark.ErrUnreadable, m.Fields[fieldSince])
	}
	c := &cordonMark{
		attempt: m.Attempt, deadline: m.Deadline, key: m.Fields[fieldKey],
		since: time.Unix(since, 0).UTC(), doomed: m.Fields[fieldDoomed] != "",
	}
	for name := range strings.FieldsFuncSeq(m.Fields[fieldAdded], func(r rune) bool { return r == '+' }) {
		bit := slices.Index(partNames(), name)
		if bit < 0 {
			return nil, fmt.Errorf("%w: unknown change %q", mark.ErrUnreadable, name)
		}
		c.added |= 1 << bit
	}
	if kubenode.SetByOther(node, "spec", "unschedulable") { // ours was lifted by hand, and the mark has outlived it
		c.added &^= partCordon
	}
	return c, nil
}

// liftCommand returns the commands that remove the given parts, and then the mark.
func liftCommand(node string, added parts) string {
	commands := added.pick([]string{
		remedy.Command("kubectl", "uncordon", node),
		remedy.Command("kubectl", "label", "node", node, corev1.LabelNodeExcludeBalancers+"-"),
		remedy.Command("kubectl", "taint", "node", node, TaintKey+"-"),
	})
	return strings.Join(append(commands, remedy.Command("kubectl", "annotate", "node", node, opCordon.Annotation()+"-")), "; ")
}

func describeCommand(node string) string { return remedy.Command("kubectl", "describe", "node", node) }

// Mark describes the record that belay keeps on a Node beside its cordon.
type Mark struct {
	belay.Mark
	// Since is when the cordon, its taint or its label was last added.
	Since  time.Time `json:"since,omitzero"`
	Doomed bool      `json:"doomed,omitempty"`
	// Cordoned is false if somebody has uncordoned the node and left the mark.
	Cordoned bool `json:"cordoned,omitempty"`
	// Remedy is a shell command that lifts the cordon or, if the mark is unreadable, shows it.
	Remedy string `json:"remedy,omitempty"`

	key string
}

// HasKey reports whether the cordon was made with the given [DrainOptions.Key], which is not empty.
func (m Mark) HasKey(key string) bool { return key != "" && m.key == digest(key) }

// ReadMark describes the mark that node carries. It is zero if there is none. It makes no request.
func ReadMark(node *corev1.Node) Mark {
	if node == nil {
		return Mark{}
	}
	c, err := readCordonMark(node)
	switch {
	case err != nil:
		unreadable := belay.Mark{State: belay.MarkUnreadable, Problem: err.Error()}
		return Mark{Mark: unreadable, Cordoned: node.Spec.Unschedulable, Remedy: describeCommand(node.Name)}
	case c == nil:
		return Mark{}
	}
	return Mark{
		Mark: belay.Mark{State: c.state(), Deadline: c.deadline}, Since: c.since, Doomed: c.doomed,
		Cordoned: node.Spec.Unschedulable, Remedy: liftCommand(node.Name, c.added), key: c.key,
	}
}
