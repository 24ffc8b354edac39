package inventory

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/belay/belay"
	"github.com/belay/belay/asg"
	"github.com/belay/belay/internal/activity"
	"github.com/belay/belay/internal/poll"
	"github.com/belay/belay/internal/remedy"
)

// launchWindow is how far back a failed launch still explains missing capacity.
// AWS tries again less and less often.
const launchWindow = 2 * time.Hour

func (s reader) readGroups(ctx context.Context) error {
	cache, err := asg.NewCache(ctx, s.manager.autoScaling, s.scope.selector(), func(o *asg.CacheOptions) {
		deadline, _ := ctx.Deadline()
		o.Timeout, o.OnEvent = max(time.Until(deadline), 0), s.op.Forward
		o.Logger, o.MeterProvider, o.TracerProvider = s.options.Logger, s.options.MeterProvider, s.options.TracerProvider
	})
	if err != nil {
		return err
	}
	s.members, s.inScope = cache.Snapshot(), map[string]bool{}
	for _, g := range s.members.Groups() {
		if s.scope.ownerOf(g.Tags) != theirs {
			s.groups, s.inScope[g.Name] = append(s.groups, g), true
		}
	}
	return nil
}

// member returns an instance that a group in scope lists, in any state.
func (s *scan) member(id string) (asg.Instance, bool) {
	i, ok := s.members.Instance(id)
	return i, ok && s.inScope[i.Group]
}

// history is what a group's scaling activities tell.
type history struct {
	failures []asg.LaunchFailure
	began    map[string]time.Time // of each instance's unfinished activity
	lately   map[string]bool      // the instances with any activity within StuckAfter
}

func lacksCapacity(g asg.Group) bool { return g.Unlaunched() > 0 && g.Unit == "" && !g.Deleting }

func heldByHook(i asg.Instance) bool {
	return i.State == types.LifecycleStatePendingWait || i.State == types.LifecycleStateTerminatingWait ||
		i.State == types.LifecycleStateTerminatingRetained
}

func onStandby(i asg.Instance) bool { return i.State == types.LifecycleStateStandby }

// readActivities asks only about a group that lacks capacity, is holding an instance or has one in Standby.
func (s reader) readActivities(ctx context.Context) error {
	for _, g := range s.groups {
		err := poll.Retry(ctx, s.op, func(ctx context.Context) (err error) {
			s.histories[g.Name], err = s.readHistory(ctx, g)
			return err
		})
		if errors.Is(err, belay.ErrNotFound) { // deleted since the listing
			delete(s.histories, g.Name)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (s reader) readHistory(ctx context.Context, g asg.Group) (h history, err error) {
	if lacksCapacity(g) && !slices.Contains(g.Suspended, "Launch") {
		if h.failures, err = s.manager.scaler.LaunchFailures(ctx, g.Name, s.started.Add(-launchWindow)); err != nil {
			return h, err
		}
	}
	since := s.started
	if slices.ContainsFunc(g.Instances, onStandby) {
		since = since.Add(-s.options.StuckAfter)
	} else if !slices.ContainsFunc(g.Instances, heldByHook) {
		return h, nil
	}
	activities, err := activity.Since(ctx, s.manager.autoScaling, g.Name, since)
	h.began, h.lately = map[string]time.Time{}, map[string]bool{}
	for _, a := range activities {
		id := activity.Instance(a)
		if h.lately[id] = true; !activity.Finished(a) && aws.ToTime(a.StartTime).After(h.began[id]) {
			h.began[id] = *a.StartTime
		}
	}
	return h, err
}

// judgeGroups finds capacity that can't launch, and instances that a hook or Standby holds for too long.
func (s judge) judgeGroups() {
	for _, g := range s.groups {
		h, exists := s.histories[g.Name]
		if exists && lacksCapacity(g) {
			s.judgeUnlaunched(g, h.failures)
		}
		for _, i := range g.Instances {
			switch {
			case !exists:
			case heldByHook(i):
				s.judgeHeld(i, h.began[i.ID])
			case onStandby(i) && !h.lately[i.ID]:
				s.add(Finding{
					Kind: KindStandbyInstance, Resource: instanceResource(g.Name, i.ID),
					Evidence: fmt.Sprintf("it has been in Standby for over %v, with no health checks", s.options.StuckAfter),
					Remedy:   groupCommand("exit-standby", g.Name, "--instance-ids", i.ID),
				})
			}
		}
	}
}

func (s judge) judgeUnlaunched(g asg.Group, failures []asg.LaunchFailure) {
	f := Finding{
		Kind: KindUnlaunchedCapacity, Resource: belay.Resource{Kind: belay.KindCapacity, ID: g.Name},
		Evidence: fmt.Sprintf("%d of the desired %d have no instance: ", g.Unlaunched(), g.Desired),
		Remedy:   groupCommand("describe-scaling-activities", g.Name, "--max-items", "20"),
	}
	switch {
	case slices.Contains(g.Suspended, "Launch"):
		f.Evidence += "the Launch process is suspended"
		f.Remedy = groupCommand("resume-processes", g.Name, "--scaling-processes", "Launch")
	case len(failures) > 0:
		f.Evidence += (&asg.LaunchError{Failures: failures}).Error()
		f.Since = failures[len(failures)-1].At
	default:
		return
	}
	s.add(f)
}

func (s judge) judgeHeld(i asg.Instance, since time.Time) {
	f := Finding{
		Kind: KindStuckLifecycleAction, Resource: instanceResource(i.Group, i.ID), Since: since,
		Evidence: "it is in " + string(i.State), Remedy: groupCommand("describe-lifecycle-hooks", i.Group),
	}
	if i.State == types.LifecycleStateTerminatingRetained {
		f.Evidence += ", where it stays until it is terminated again"
		f.Remedy = terminateCommand(i.ID)
	} else if !s.past(since, s.options.StuckAfter) {
		return
	}
	s.add(f)
}

func groupCommand(verb, group string, args ...string) string {
	return remedy.Command(append([]string{"aws", "autoscaling", verb, "--auto-scaling-group-name", group}, args...)...)
}

func terminateCommand(id string) string {
	return remedy.Command("aws", "autoscaling", "terminate-instance-in-auto-scaling-group", "--instance-id", id, "--no-should-decrement-desired-capacity")
}
