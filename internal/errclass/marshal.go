package errclass

import (
	"errors"

	"github.com/belay/belay"
)

// WithJSON returns err, after the name of its operation if one is given, as an error that has the
// JSON form of a [belay.Error] without being one. It returns nil for nil. Every error that
// belay returns passes through it, unless this package made it.
func WithJSON(op string, err error) error {
	if _, has := err.(*belay.Error); err == nil || (has && op == "") { //nolint:errorlint // json sees only the outermost.
		return err
	}
	return &marshalled{op, err}
}

type marshalled struct {
	op    string
	cause error
}

func (e *marshalled) Error() string { return (&belay.Error{Op: e.op, Cause: e.cause}).Error() }
func (e *marshalled) Unwrap() error { return e.cause }

func (e *marshalled) MarshalJSON() ([]byte, error) {
	form := &belay.Error{Op: e.op, Cause: e.cause}
	if inner := (*belay.Error)(nil); errors.As(e.cause, &inner) && inner != nil {
		form.Undone = inner.Undone
	}
	return form.MarshalJSON()
}

func (e *classed) MarshalJSON() ([]byte, error) { return (&marshalled{cause: e}).MarshalJSON() }
