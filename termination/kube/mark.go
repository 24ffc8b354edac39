package kube

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/mark"
	"github.com/belay/belay/termination"
)

// The annotation holds one held mark for each event, with spaces between them.
const (
	opMaintenance mark.Op = "maintenance"

	fieldCode   mark.Field = "code"
	fieldIssued mark.Field = "issued" // Unix seconds
	fieldStart  mark.Field = "start"  // Unix seconds
	fieldState  mark.Field = "state"
)

var storableCode = regexp.MustCompile(`^[\w.-]{1,100}$`)

// MaintenanceState says how a recorded event stands. Later releases may add states.
type MaintenanceState string

// The states of a recorded event.
const (
	MaintenanceScheduled MaintenanceState = "scheduled"
	MaintenanceHandled   MaintenanceState = "handled"   // the Node has been cordoned or drained for it
	MaintenanceCancelled MaintenanceState = "cancelled" // or over; kept so that a late message can't revive it
)

// Maintenance is one scheduled event, as recorded on a Node.
type Maintenance struct {
	State MaintenanceState `json:"state"`
	// Start is zero if AWS gave none, and the event is then due at once.
	Start time.Time `json:"start,omitzero"`
	// Issued is the time of the notice that this records.
	Issued time.Time `json:"issued"`
	Code   string    `json:"code,omitempty"`

	event string // a digest of its id
}

// ReadMaintenance returns the events that are recorded on node. The error tells of
// records that are damaged or from a newer belay, which are left alone. Records are
// held marks, so none is ever abandoned. It makes no request.
func ReadMaintenance(node *corev1.Node) ([]Maintenance, error) {
	if node == nil {
		return nil, nil
	}
	s := readSchedule(node)
	return s.events, errclass.WithJSON("", s.err)
}

// schedule is the annotation's content.
type schedule struct {
	events     []Maintenance
	unreadable []string
	err        error
}

func readSchedule(node *corev1.Node) (s schedule) {
	for text := range strings.FieldsSeq(node.Annotations[opMaintenance.Annotation()]) {
		if m, err := parseMaintenance(text); err != nil {
			s.unreadable, s.err = append(s.unreadable, text), errors.Join(s.err, err)
		} else {
			s.events = append(s.events, m)
		}
	}
	return s
}

func (s schedule) String() string {
	var marks []string
	for _, m := range s.events {
		marks = append(marks, m.mark().String())
	}
	return strings.Join(append(marks, s.unreadable...), " ")
}

func newMaintenance(n termination.Notice) Maintenance {
	m := Maintenance{
		State: MaintenanceScheduled, Start: n.Deadline.Truncate(time.Second), Issued: n.Time.Truncate(time.Second),
		Code: storableCode.FindString(n.Code), event: mark.Digest(n.ID)[:16],
	}
	if n.Cancelled {
		m.State = MaintenanceCancelled
	}
	return m
}

func (m Maintenance) mark() mark.Mark {
	stored := mark.Mark{Op: opMaintenance, Attempt: m.event}.
		With(fieldState, string(m.State)).With(fieldIssued, strconv.FormatInt(m.Issued.Unix(), 10))
	if !m.Start.IsZero() {
		stored = stored.With(fieldStart, strconv.FormatInt(m.Start.Unix(), 10))
	}
	if m.Code != "" {
		stored = stored.With(fieldCode, m.Code)
	}
	return stored
}

func parseMaintenance(text string) (Maintenance, error) {
	stored, err := mark.Parse(opMaintenance, text)
	if err != nil {
		return Maintenance{}, err
	}
	m := Maintenance{State: MaintenanceState(stored.Fields[fieldState]), Code: stored.Fields[fieldCode], event: stored.Attempt}
	m.Issued, err = unixTime(stored.Fields[fieldIssued])
	if start, ok := stored.Fields[fieldStart]; ok && err == nil {
		m.Start, err = unixTime(start)
	}
	if err != nil || (m.State != MaintenanceScheduled && m.State != MaintenanceHandled && m.State != MaintenanceCancelled) {
		return Maintenance{}, fmt.Errorf("%w: bad time or state in %q", mark.ErrUnreadable, text)
	}
	return m, nil
}

func unixTime(text string) (time.Time, error) {
	seconds, err := strconv.ParseInt(text, 10, 40)
	return time.Unix(seconds, 0).UTC(), err
}
