package belay

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

// flatError is what JSON keeps of any error: its text, its classes and whether
// to retry.
type flatError struct {
	Message   string   `json:"message"`
	Classes   []string `json:"classes,omitempty"`
	Retryable bool     `json:"retryable,omitempty"`
}

func flatten(err error) *flatError {
	if err == nil {
		return nil
	}
	flat := &flatError{Message: err.Error(), Retryable: Retryable(err)}
	for _, c := range classes() {
		if errors.Is(err, c.err) {
			flat.Classes = append(flat.Classes, c.code)
		}
	}
	return flat
}

func (f *flatError) orNil() error {
	if f == nil {
		return nil
	}
	return f
}

func (f *flatError) Error() string        { return f.Message }
func (f *flatError) RetryableError() bool { return f.Retryable }

func (f *flatError) Is(target error) bool {
	return slices.ContainsFunc(classes(), func(c class) bool { return c.err == target && slices.Contains(f.Classes, c.code) })
}

type errorJSON struct {
	Op     string     `json:"op"`
	Cause  *flatError `json:"cause,omitempty"`
	Undone []Resource `json:"undone,omitempty"`
	Left   []Leftover `json:"left,omitempty"`
}

// MarshalJSON writes the error with all of its [Leftovers], nested ones too. Every other
// error that belay returns has the same form, so any can be read back into an Error.
func (e *Error) MarshalJSON() ([]byte, error) {
	return json.Marshal(errorJSON{e.Op, flatten(e.Cause), e.Undone, Leftovers(e)})
}

// UnmarshalJSON restores an error for which [Leftovers], [Retryable] and
// [errors.Is] on this package's classes answer as they did for the original.
// The cause keeps its text but not its type.
func (e *Error) UnmarshalJSON(data []byte) error {
	var j errorJSON
	if err := json.Unmarshal(data, &j); err != nil {
		return err
	}
	*e = Error{j.Op, j.Cause.orNil(), j.Undone, j.Left}
	return nil
}

type leftoverJSON struct {
	Resource Resource   `json:"resource"`
	State    LeftState  `json:"state"`
	Reason   *flatError `json:"reason,omitempty"`
	Remedy   string     `json:"remedy,omitempty"`
}

// MarshalJSON writes the leftover, with its reason as text and classes.
func (l Leftover) MarshalJSON() ([]byte, error) {
	return json.Marshal(leftoverJSON{l.Resource, l.State, flatten(l.Reason), l.Remedy})
}

// UnmarshalJSON reads what MarshalJSON wrote.
func (l *Leftover) UnmarshalJSON(data []byte) error {
	var j leftoverJSON
	if err := json.Unmarshal(data, &j); err != nil {
		return err
	}
	*l = Leftover{j.Resource, j.State, j.Reason.orNil(), j.Remedy}
	return nil
}

type eventJSON struct {
	Op       string     `json:"op"`
	Step     Step       `json:"step"`
	Resource Resource   `json:"resource"`
	Message  string     `json:"message,omitempty"`
	Undoing  bool       `json:"undoing,omitempty"`
	Done     int        `json:"done,omitempty"`
	Total    int        `json:"total,omitempty"`
	Err      *flatError `json:"error,omitempty"`
}

// MarshalJSON writes the event, with its error as text and classes.
func (e Event) MarshalJSON() ([]byte, error) {
	return json.Marshal(struct {
		eventJSON
		Detail fmt.Stringer `json:"detail,omitempty"`
	}{eventJSON{e.Op, e.Step, e.Resource, e.Message, e.Undoing, e.Done, e.Total, flatten(e.Err)}, e.Detail})
}

// UnmarshalJSON reads what MarshalJSON wrote, except for Detail, whose type it
// can't know.
func (e *Event) UnmarshalJSON(data []byte) error {
	var j eventJSON
	if err := json.Unmarshal(data, &j); err != nil {
		return err
	}
	*e = Event{j.Op, j.Step, j.Resource, j.Message, j.Undoing, j.Done, j.Total, j.Err.orNil(), nil}
	return nil
}
