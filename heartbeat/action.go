package heartbeat

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/check"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/remedy"
)

// Action names one lifecycle action, as the hook's notification gives it. It
// needs Group, Hook, and InstanceID or Token. Given both, calls go by the token,
// so that an old message can't complete a later action on the same instance.
type Action struct {
	Group, Hook, InstanceID, Token string
	// Started is when the action began, which its global timeout counts from.
	// Zero means now, so the true deadline may come sooner than the work is told.
	Started time.Time
}

// clean trims the action and checks it.
func (a *Action) clean() error {
	a.Group, a.Hook, a.Token = strings.TrimSpace(a.Group), strings.TrimSpace(a.Hook), strings.TrimSpace(a.Token)
	a.InstanceID = check.Name(a.InstanceID)
	const longest = 255
	switch {
	case a.Group == "" || len([]rune(a.Group)) > longest:
		return errclass.Invalid("Action.Group", fmt.Sprintf("must have 1 to %d characters", longest))
	case a.Hook == "" || len(a.Hook) > longest:
		return errclass.Invalid("Action.Hook", fmt.Sprintf("must have 1 to %d characters", longest))
	case a.InstanceID == "" && a.Token == "":
		return errclass.Invalid("Action", "needs an InstanceID or a Token")
	}
	return nil
}

// ids returns the one id that a call sends, since it is unconfirmed which AWS
// goes by when it has both.
func (a Action) ids() (instanceID, token *string) {
	if a.Token != "" {
		return nil, &a.Token
	}
	return &a.InstanceID, nil
}

func (a Action) resource() belay.Resource {
	return belay.Resource{Kind: belay.KindLifecycleAction, Scope: a.Group + "/" + a.Hook, ID: cmp.Or(a.InstanceID, a.Token)}
}

// completeCommand is the remedy for an action that is left waiting.
func (a Action) completeCommand(result Result) string {
	flag, id := "--instance-id", a.InstanceID
	if a.Token != "" {
		flag, id = "--lifecycle-action-token", a.Token
	}
	return remedy.Command("aws", "autoscaling", "complete-lifecycle-action", "--auto-scaling-group-name", a.Group,
		"--lifecycle-hook-name", a.Hook, flag, id, "--lifecycle-action-result", string(result))
}

// Result is how an action ends.
type Result string

const (
	// Leave sends nothing. The action waits for another holder, or times out with
	// the hook's default result.
	Leave Result = ""
	// Continue puts a launching instance in service, and lets a terminating one go.
	Continue Result = "CONTINUE"
	// Abandon terminates the instance under either kind of hook, and skips its other hooks.
	Abandon Result = "ABANDON"
)

// clean checks a result that is to be sent.
func (r *Result) clean() error {
	if err := check.HookResult("result", r); err != nil || *r != Leave {
		return err
	}
	return errclass.Invalid("result", "must be Continue or Abandon")
}
