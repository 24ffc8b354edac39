package belaytest

import (
	"cmp"
	"slices"
	"time"

	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
)

// Transition is the moment at which a [Hook] holds an instance.
type Transition string

// The transitions.
const (
	Launching   Transition = "autoscaling:EC2_INSTANCE_LAUNCHING"
	Terminating Transition = "autoscaling:EC2_INSTANCE_TERMINATING"
)

// Result is how a lifecycle action is completed.
type Result string

// The results. Under a terminate hook both terminate the instance.
const (
	Continue Result = "CONTINUE"
	Abandon  Result = "ABANDON"
)

// Hook is a group's lifecycle hook.
type Hook struct {
	Name string
	// Transition is, if empty, Terminating.
	Transition Transition
	// Timeout is how long an action waits for a heartbeat: whole seconds, and 1
	// hour if zero. Unlike AWS, the simulator accepts less than 30 s. Heartbeats
	// hold an action for at most 100 timeouts or 48 hours.
	Timeout time.Duration
	// Default is the result of an action that times out. Empty means Abandon.
	Default Result

	// answeredAfter is when the hook's owner completes its actions, for EKS's own hooks.
	answeredAfter time.Duration
}

func (h Hook) globalTimeout() time.Duration { return min(100*h.Timeout, 48*time.Hour) }

func withHookDefaults(hooks []Hook) []Hook {
	hooks = slices.Clone(hooks)
	for i := range hooks {
		h := &hooks[i]
		h.Transition, h.Timeout, h.Default = cmp.Or(h.Transition, Terminating), cmp.Or(h.Timeout, time.Hour), cmp.Or(h.Default, Abandon)
	}
	return hooks
}

// ActionState says whether a lifecycle action has ended, and how.
type ActionState string

// The states of a lifecycle action.
const (
	ActionWaiting   ActionState = "waiting"
	ActionCompleted ActionState = "completed" // by CompleteLifecycleAction
	ActionTimedOut  ActionState = "timed-out" // for want of a heartbeat, or at the global timeout
	ActionDropped   ActionState = "dropped"   // its instance moved on without it
)

// LifecycleAction is one hook holding one instance.
type LifecycleAction struct {
	Group, Hook, InstanceID, Token string
	Transition                     Transition
	Started                        time.Time

	State ActionState
	// Result is set once the action has been completed or has timed out.
	Result Result
	// Ended is when it stopped waiting.
	Ended time.Time
	// Beats counts the heartbeats that it accepted.
	Beats int
}

type action struct {
	LifecycleAction
	hook     Hook
	lastBeat time.Time
	release  func(Result) // lets the instance go on
}

type actions struct {
	all        []*action
	byInstance map[string][]*action
	instanceOf map[string]string // by token
}

// LifecycleActions returns every action that there has been, oldest first.
func (c *Cloud) LifecycleActions() []LifecycleAction {
	c.lock()
	defer c.unlock()
	return viewActions(c.actions.all)
}

func viewActions(actions []*action) []LifecycleAction {
	var views []LifecycleAction
	for _, a := range actions {
		views = append(views, a.LifecycleAction)
	}
	return views
}

func (c *Cloud) waitingActions(instanceID string) []*action {
	return slices.DeleteFunc(slices.Clone(c.actions.byInstance[instanceID]), func(a *action) bool { return a.State != ActionWaiting })
}

// runHooks holds an instance until each of its group's hooks for the transition
// has continued, or one has abandoned, and then calls release.
func (c *Cloud) runHooks(g *group, i *instance, transition Transition, release func(Result)) {
	hooks := slices.DeleteFunc(slices.Clone(g.now().Hooks), func(h Hook) bool { return h.Transition != transition })
	if len(hooks) == 0 {
		release(Continue)
		return
	}
	c.changeInstance(i, func(s *Instance) {
		s.Lifecycle = astypes.LifecycleStateTerminatingWait
		if transition == Launching {
			s.Lifecycle = astypes.LifecycleStatePendingWait
		}
	})
	for _, h := range hooks {
		a := &action{hook: h, lastBeat: time.Now(), release: release, LifecycleAction: LifecycleAction{
			Group: g.now().Name, Hook: h.Name, InstanceID: i.now().ID, Token: c.newUUID(),
			Transition: transition, Started: time.Now(), State: ActionWaiting,
		}}
		c.actions.all = append(c.actions.all, a)
		c.actions.byInstance[a.InstanceID] = append(c.actions.byInstance[a.InstanceID], a)
		c.actions.instanceOf[a.Token] = a.InstanceID
		c.watchTimeout(a)
		c.publishAction(a.LifecycleAction)
		if h.answeredAfter > 0 {
			c.after(h.answeredAfter, func() { c.endAction(a, ActionCompleted, Continue) })
		}
	}
}

func (c *Cloud) watchTimeout(a *action) {
	left := min(time.Until(a.lastBeat.Add(a.hook.Timeout)), time.Until(a.Started.Add(a.hook.globalTimeout())))
	switch {
	case a.State != ActionWaiting:
	case left <= 0:
		c.endAction(a, ActionTimedOut, a.hook.Default)
	default:
		c.after(left, func() { c.watchTimeout(a) })
	}
}

func (c *Cloud) endAction(a *action, state ActionState, result Result) {
	if a.State != ActionWaiting {
		return
	}
	a.State, a.Result, a.Ended = state, result, time.Now()
	if result == Abandon || len(c.waitingActions(a.InstanceID)) == 0 {
		a.release(result)
	}
}

func (c *Cloud) dropActions(i *instance) {
	for _, a := range c.waitingActions(i.now().ID) {
		a.State, a.Ended = ActionDropped, time.Now()
	}
}
