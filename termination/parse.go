package termination

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/belay/belay/internal/errclass"
)

const (
	maxSize      = 2 << 20 // twice what SQS carries
	maxEnvelopes = 4
	spotWarning  = 2 * time.Minute
)

var (
	instanceID  = regexp.MustCompile(`^i-([0-9a-f]{8}|[0-9a-f]{17})$`)
	instanceARN = regexp.MustCompile(`^arn:[^:]+:ec2:[^/]*:instance/`)
)

// Parse returns the notices in one message: an EventBridge event, a lifecycle
// hook's own notification, or either of them wrapped by SNS. A Health event gives
// one notice for each instance that it lists.
//
// A message from AWS that takes no instance away gives no notices and no error:
// a hook's test notification, an instance that starts, a kind of event unknown to
// this release. Unknown fields are ignored. Anything else is an error that matches
// [belay.ErrInvalid], as is maintenance of instances that names none, and a message
// over 2 MiB or inside more than 4 SNS envelopes.
func Parse(message []byte) ([]Notice, error) { return parse(message, time.Now()) }

// parse dates a notice that has no time of its own as sent.
func parse(message []byte, sent time.Time) ([]Notice, error) {
	notices, err := unwrap(message, sent.UTC())
	if err != nil {
		return nil, errclass.Invalid("message", err.Error())
	}
	return notices, nil
}

// envelope has the fields that tell the three forms of message apart. Others are
// read only once the form is known, since an unknown event may use a name differently.
type envelope struct {
	// EventBridge
	ID         text
	DetailType text `json:"detail-type"`
	Detail     json.RawMessage
	Resources  texts
	// EventBridge and Auto Scaling
	Time text
	// Auto Scaling
	LifecycleTransition, Event text
	// SNS
	Type, Message, Timestamp text
}

func unwrap(message []byte, sent time.Time) ([]Notice, error) {
	if len(message) > maxSize {
		return nil, fmt.Errorf("%d bytes is over the limit of %d", len(message), maxSize)
	}
	for range maxEnvelopes + 1 {
		message = bytes.TrimPrefix(message, []byte("\uFEFF"))
		var e envelope
		if err := json.Unmarshal(message, &e); err != nil {
			return nil, fmt.Errorf("not a JSON object: %w", err)
		}
		if at, ok := cmp.Or(e.Time, e.Timestamp).time(); ok {
			sent = at
		}
		base := Notice{ID: string(e.ID), Time: sent}
		switch {
		case e.DetailType != "":
			return parseEvent(base, e)
		case e.LifecycleTransition != "":
			return decode(base, message, lifecycleDetail.notices)
		case strings.HasPrefix(e.Event.lower(), "autoscaling:"):
			return nil, nil // a test, or a group's report of what it has done
		case e.Type.lower() == "notification":
			message = []byte(e.Message)
		default:
			return nil, fmt.Errorf("%.60q is not from EventBridge, Auto Scaling or SNS", message)
		}
	}
	return nil, fmt.Errorf("more than %d envelopes", maxEnvelopes)
}

func parseEvent(base Notice, e envelope) ([]Notice, error) {
	switch detailType := e.DetailType.lower(); detailType {
	case "ec2 instance-terminate lifecycle action", "ec2 instance-launch lifecycle action":
		return decode(base, e.Detail, lifecycleDetail.notices)
	case "ec2 instance rebalance recommendation":
		return decode(base, e.Detail, instanceDetail.rebalance)
	case "ec2 instance state-change notification":
		return decode(base, e.Detail, instanceDetail.stateChange)
	case "aws health event", "amazon health event":
		return decode(base, e.Detail, func(d healthDetail, n Notice) ([]Notice, error) { return d.notices(n, e.Resources) })
	default:
		// Spot's, and a Capacity Reservation's, which AWS has spelt in several ways.
		if strings.HasSuffix(detailType, " instance interruption warning") {
			return decode(base, e.Detail, instanceDetail.interruption)
		}
		return nil, nil
	}
}

// decode reads a document of type D, and has it fill in base.
func decode[D any](base Notice, document []byte, notices func(D, Notice) ([]Notice, error)) ([]Notice, error) {
	var d D
	if err := json.Unmarshal(document, &d); err != nil {
		return nil, fmt.Errorf("unreadable detail: %w", err)
	}
	return notices(d, base)
}

// text is a JSON string without the spaces around it. Any other value reads as empty.
type text string

func (t *text) UnmarshalJSON(data []byte) error {
	var s string
	if json.Unmarshal(data, &s) == nil {
		*t = text(strings.TrimSpace(s))
	}
	return nil
}

func (t text) lower() string { return strings.ToLower(string(t)) }

// instance reads an instance's id, by itself or at the end of an EC2 ARN of any partition.
func (t text) instance() (id string, ok bool) {
	id = instanceARN.ReplaceAllString(t.lower(), "")
	return id, instanceID.MatchString(id)
}

// time reads each way in which AWS spells a time. One with no zone is in UTC.
func (t text) time() (time.Time, bool) {
	for _, layout := range []string{
		time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05", "2006-01-02 15:04:05Z07:00", time.DateTime,
		"Mon, 2 Jan 2006 15:04:05 GMT", "Mon, 2 Jan 2006 15:04:05 UTC", "Mon, 2 Jan 2006 15:04:05 -0700",
		"2 Jan 2006 15:04:05 GMT", "2 Jan 2006 15:04:05 UTC",
	} {
		if at, err := time.Parse(layout, strings.ToUpper(string(t))); err == nil {
			return at.UTC(), true
		}
	}
	return time.Time{}, false
}

// texts is a JSON list of strings, or one by itself. Any other value reads as empty.
type texts []text

func (t *texts) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, (*[]text)(t)) == nil {
		return nil
	}
	*t = make(texts, 1)
	return (*t)[0].UnmarshalJSON(data)
}
