package drain

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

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

// part is one of the changes that make up a cordon.
type part string

const (
	partCordon part = "cordon"
	partLabel  part = "label"
	partTaint  part = "taint"
)

// cordonMark is a cordon's mark.
type cordonMark struct {
	attempt  string
	deadline time.Time // zero if held
	key      string
	added    []part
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
	var added []string
	for _, p := range slices.Compact(slices.Sorted(slices.Values(c.added))) {
		added = append(added, string(p))
	}
	return m.With(fieldAdded, strings.Join(added, "+")).String()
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
		if p := part(name); p != partCordon && p != partLabel && p != partTaint {
			return nil, fmt.Errorf("%w: unknown change %q", mark.ErrUnreadable, name)
		}
		c.added = append(c.added, part(name))
	}
	if cordonedByOther(node) { // ours was lifted by hand, and the mark has outlived it
		c.added = slices.DeleteFunc(c.added, func(p part) bool { return p == partCordon })
	}
	return c, nil
}

// liftCommand returns the commands that remove the given parts, and then the mark.
func liftCommand(node string, added []part) string {
	var commands []string
	for _, p := range added {
		switch p {
		case partCordon:
			commands = append(commands, remedy.Command("kubectl", "uncordon", node))
		case partLabel:
			commands = append(commands, remedy.Command("kubectl", "label", "node", node, corev1.LabelNodeExcludeBalancers+"-"))
		case partTaint:
			commands = append(commands, remedy.Command("kubectl", "taint", "node", node, TaintKey+"-"))
		}
	}
	return strings.Join(append(commands, remedy.Command("kubectl", "annotate", "node", node, opCordon.Annotation()+"-")), "; ")
}

func describeCommand(node string) string { return remedy.Command("kubectl", "describe", "node", node) }
