package awserr

import (
	"net/http"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
)

// ByStatus gives its class to an error of the instance metadata service, which has no error codes.
func ByStatus(err error) error {
	switch status(err) {
	case http.StatusNotFound:
		return errclass.Final(err, belay.ErrNotFound)
	case http.StatusUnauthorized, http.StatusForbidden:
		return errclass.Final(err, belay.ErrDenied)
	}
	return err
}

// Throttled reports whether AWS refused a call for its rate.
func Throttled(err error) bool { return err != nil && throttled(err) }
