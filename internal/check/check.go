// Package check applies and validates options the same way in every package.
package check

import (
	"fmt"
	"strings"
	"time"

	"github.com/belay/belay/internal/errclass"
)

// Options returns the zero options with each non-nil function applied.
func Options[T any](opts []func(*T)) T {
	var o T
	for _, apply := range opts {
		if apply != nil {
			apply(&o)
		}
	}
	return o
}

// Name reads a name that has no letter case as a person may have typed it.
func Name[T ~string](name T) T { return T(strings.ToLower(strings.TrimSpace(string(name)))) }

// forever is the longest duration, so that a few can be added without overflow.
const forever = 10 * 365 * 24 * time.Hour

// Default refuses a negative option by name, and replaces zero with fallback.
func Default[T time.Duration | int | int32 | float64](field string, value *T, fallback T) error {
	switch {
	case *value < 0:
		return errclass.Invalid(field, fmt.Sprintf("%v is negative", *value))
	case *value == 0:
		*value = fallback
	}
	if d, ok := any(value).(*time.Duration); ok {
		*d = min(*d, forever)
	}
	return nil
}
