package errclass

import (
	"encoding/json"

	"github.com/belay/belay"
)

// JSON is an error as a field of a JSON object, in the form of a [belay.Event]'s:
// its text, its classes and whether to retry. Tag the field omitzero.
type JSON struct{ Err error }

// eventError is the part of an Event's JSON that holds its error.
type eventError struct {
	Error json.RawMessage `json:"error"`
}

// MarshalJSON implements [json.Marshaler].
func (j JSON) MarshalJSON() ([]byte, error) {
	data, err := json.Marshal(belay.Event{Err: j.Err})
	if err != nil {
		return nil, err
	}
	var event eventError
	if err := json.Unmarshal(data, &event); err != nil {
		return nil, err
	}
	return event.Error.MarshalJSON()
}

// UnmarshalJSON implements [json.Unmarshaler].
func (j *JSON) UnmarshalJSON(data []byte) error {
	data, err := json.Marshal(eventError{data})
	if err != nil {
		return err
	}
	var event belay.Event
	err = json.Unmarshal(data, &event)
	j.Err = event.Err
	return err
}
