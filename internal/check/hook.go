package check

import (
	"fmt"
	"strings"

	"github.com/belay/belay/internal/errclass"
)

// HookResult accepts a lifecycle action's result in any letter case, as a flag or a
// file may give it. "Leave" is the empty result.
func HookResult[T ~string](field string, result *T) error {
	switch typed := T(strings.ToUpper(strings.TrimSpace(string(*result)))); typed {
	case "CONTINUE", "ABANDON":
		*result = typed
	case "", "LEAVE":
		*result = ""
	default:
		return errclass.Invalid(field, fmt.Sprintf("%q is not Continue, Abandon or Leave", *result))
	}
	return nil
}
