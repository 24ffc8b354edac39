package drain

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/kubenode"
	"github.com/belay/belay/internal/mark"
)

// TaintKey is the key of the taint that [DrainOptions.Taint] adds.
const TaintKey = "belay/draining"

const (
	opCordon mark.Op = "cordon"

	fieldKey    mark.Field = "key"    // digest of the owner's key, if any
	fieldAdded  mark.Field = "added"  // the parts that undo removes, joined by "+"
	fieldSince  mark.Field = "since"  // when a part was last added, in Unix seconds
	fieldDoomed mark.Field = "doomed" // "true", or absent

	// The fields below are absent unless needed. Their times are Unix seconds in base 36, for a mark to fit its length.
	fieldRank  mark.Field = "rank"  // absent if it is the implied one
	fieldWas   mark.Field = "was"   // "false" if the label had that value before
	fieldOver  mark.Field = "over"  // the advice that was taken over: deadline.since.parts.key.attempt
	fieldEmpty mark.Field = "empty" // see progress
	fieldLate  mark.Field = "late"  // see progress
)

// parts is a set of the changes that make up a cordon.
type parts uint8

const (
	partCordon parts = 1 << iota
	partLabel
	partTaint
	// labelWasFalse goes with partLabel if the label was overwritten, and not added.
	labelWasFalse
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
	rank     Rank
	// advice is the cordon that this one took over, and gives back.
	advice   *cordonMark
	progress progress
}

// progress is what one call leaves in the mark for the next. Its times are usually zero.
type progress struct {
	empty time.Time // since when only volumes have been awaited
	late  time.Time // when the first pods to be evicted for landing despite the cordon were created
}

func (p progress) equal(other progress) bool {
	return p.empty.Equal(other.empty) && p.late.Equal(other.late)
}

func (c *cordonMark) doomed() bool { return c.rank == RankDoomed }

// impliedRank is the rank of a mark that states none. Before there were ranks, package
// termination/kube gave advice as a held cordon under these keys, and added the label only to drain.
func (c *cordonMark) impliedRank() Rank {
	if c.deadline.IsZero() && !c.added.has(partLabel) && (c.key == digest("belay/termination") || c.key == digest("belay/termination/maintenance")) {
		return RankAdvice
	}
	return RankRemoval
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
	m := c.mark()
	m.Fields = map[mark.Field]string{fieldKey: c.key, fieldEmpty: formatTime(c.progress.empty), fieldLate: formatTime(c.progress.late)}
	if c.doomed() {
		m.Fields[fieldDoomed] = "true"
	} else if c.rank != c.impliedRank() {
		m.Fields[fieldRank] = string(c.rank)
	}
	if c.added.has(labelWasFalse) {
		m.Fields[fieldWas] = "false"
	}
	if a := c.advice; a != nil {
		m.Fields[fieldOver] = fmt.Sprintf("%s.%s.%x.%.32s.%.16s", formatTime(a.deadline), formatTime(a.since), a.added, a.key, a.attempt)
	}
	maps.DeleteFunc(m.Fields, func(_ mark.Field, value string) bool { return value == "" })
	m.Fields[fieldSince], m.Fields[fieldAdded] = strconv.FormatInt(c.since.Unix(), 10), strings.Join(c.added.pick(partNames()), "+")
	return m.String()
}

func (c *cordonMark) state() belay.MarkState {
	if c.doomed() {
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
	c, err := parseCordonMark(text)
	if err == nil && kubenode.SetByOther(node, cordonField()...) { // ours was lifted by hand, and the mark has outlived it
		c.added &^= partCordon
	}
	return c, err
}

func cordonField() []string { return []string{"spec", "unschedulable"} }

// sharedParts returns the parts that somebody else has set as well, or since.
func sharedParts(node *corev1.Node) (shared parts) {
	if kubenode.AppliedByOther(node, cordonField()...) {
		shared |= partCordon
	}
	label := []string{"metadata", "labels", corev1.LabelNodeExcludeBalancers}
	if kubenode.AppliedByOther(node, label...) || kubenode.SetByOther(node, label...) {
		shared |= partLabel
	}
	return shared
}

func parseCordonMark(text string) (*cordonMark, error) {
	m, err := mark.Parse(opCordon, text)
	if err != nil {
		return nil, err
	}
	var r fieldReader
	c := &cordonMark{
		attempt: m.Attempt, deadline: m.Deadline, key: m.Fields[fieldKey], since: time.Unix(r.number(m.Fields[fieldSince], 10), 0).UTC(),
		advice: r.advice(m.Fields[fieldOver]), progress: progress{r.time(m.Fields[fieldEmpty]), r.time(m.Fields[fieldLate])},
	}
	for name := range strings.FieldsFuncSeq(m.Fields[fieldAdded], func(r rune) bool { return r == '+' }) {
		bit := slices.Index(partNames(), name)
		r.require(bit >= 0, "unknown change", name)
		c.added |= 1 << max(bit, 0)
	}
	if m.Fields[fieldWas] != "" {
		c.added |= labelWasFalse
	}
	c.rank = cmp.Or(Rank(m.Fields[fieldRank]), c.impliedRank())
	r.require(c.rank == RankAdvice || c.rank == RankRemoval, "unknown rank", string(c.rank))
	if m.Fields[fieldDoomed] != "" {
		c.rank = RankDoomed
	}
	if r.err != nil {
		return nil, r.err
	}
	return c, nil
}

// fieldReader reads a mark's fields, and keeps the first error.
type fieldReader struct{ err error }

func (r *fieldReader) require(ok bool, problem, text string) {
	if !ok && r.err == nil {
		r.err = fmt.Errorf("%w: %s %q", mark.ErrUnreadable, problem, text)
	}
}

func (r *fieldReader) number(text string, base int) int64 {
	n, err := strconv.ParseInt(text, base, 40)
	r.require(err == nil, "bad time", text)
	return n
}

func (r *fieldReader) time(text string) time.Time {
	if text == "" {
		return time.Time{}
	}
	return time.Unix(r.number(text, 36), 0).UTC()
}

func formatTime(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return strconv.FormatInt(t.Unix(), 36)
}

func (r *fieldReader) advice(text string) *cordonMark {
	fields := strings.SplitN(text, ".", 5)
	if len(fields) < 5 {
		r.require(text == "", "bad advice", text)
		return nil
	}
	added, err := strconv.ParseUint(fields[2], 16, 4)
	r.require(err == nil && len(fields[3]) <= 32 && fields[4] != "" && len(fields[4]) <= 16, "bad advice", text)
	return &cordonMark{rank: RankAdvice, deadline: r.time(fields[0]), since: r.time(fields[1]), added: parts(added), key: fields[3], attempt: fields[4]}
}
