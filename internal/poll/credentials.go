package poll

import (
	"errors"
	"fmt"
	"time"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
)

// refreshWithin is how long credentials get to refresh. client-go rereads a token file every minute.
const refreshWithin = 2 * time.Minute

// Credentials bounds how long a loop retries with credentials that have expired.
// The zero value is ready to use.
type Credentials struct{ refusedSince time.Time }

// Check is given the result of each try, and returns it, or a final
// [belay.ErrDenied] once the credentials have been refused for too long in a row.
func (c *Credentials) Check(err error) error {
	switch {
	case !errors.Is(err, errclass.ErrCredentials):
		c.refusedSince = time.Time{}
	case c.refusedSince.IsZero():
		c.refusedSince = time.Now()
	case time.Since(c.refusedSince) >= refreshWithin:
		return errclass.Final(fmt.Errorf("%w, and did not refresh in %s: %w", errclass.ErrCredentials, refreshWithin, err), belay.ErrDenied)
	}
	return err
}
