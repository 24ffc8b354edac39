package inventory

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/belay/belay"
	"github.com/belay/belay/asg"
	"github.com/belay/belay/internal/awserr"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/poll"
	"github.com/belay/belay/internal/remedy"
)

// launchWindow is how far back a failed launch still explains missing capacity.
// AWS tries again less and less often.
const launchWindow = 2 * time.Hour

func (s *scan) readGroups(ctx context.Context) error {
	cache, err := asg.NewCache(ctx, s.autoScaling, s.scope.selector(), func(o *asg.CacheOptions) {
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

// readActivities finds what only a group's history can tell. It asks only about a
// group that lacks capacity or is holding an instance.
func (s *scan) readActivities(ctx context.Context) error {
	for _, g := range s.groups {
		err := s.findUnlaunched(ctx, g)
		if err == nil {
			err = s.findStuck(ctx, g)
		}
		if err != nil && !awserr.Says(err, "name not found") { // deleted since the listing
			return err
		}
	}
	return nil
}

func (s *scan) findUnlaunched(ctx context.Context, g asg.Group) error {
	if g.Unlaunched() == 0 || g.Unit != "" || g.Deleting {
		return nil
	}
	f := Finding{
		Kind: KindUnlaunchedCapacity, Resource: belay.Resource{Kind: belay.KindCapacity, ID: g.Name},
		Evidence: fmt.Sprintf("%d of the desired %d have no instance: ", g.Unlaunched(), g.Desired),
		Remedy:   groupCommand("describe-scaling-activities", g.Name, "--max-items", "20"),
	}
	if slices.Contains(g.Suspended, "Launch") {
		f.Evidence += "the Launch process is suspended"
		f.Remedy = groupCommand("resume-processes", g.Name, "--scaling-processes", "Launch")
		s.add(f)
		return nil
	}
	return poll.Retry(ctx, s.op, func(ctx context.Context) error {
		failures, err := s.scaler.LaunchFailures(ctx, g.Name, s.started.Add(-launchWindow))
		if err == nil && len(failures) > 0 {
			f.Evidence += (&asg.LaunchError{Failures: failures}).Error()
			f.Since = failures[len(failures)-1].At
			s.add(f)
		}
		return err
	})
}

func (s *scan) findStuck(ctx context.Context, g asg.Group) error {
	held := slices.DeleteFunc(slices.Clone(g.Instances), func(i asg.Instance) bool {
		return i.State != types.LifecycleStatePendingWait && i.State != types.LifecycleStateTerminatingWait &&
			i.State != types.LifecycleStateTerminatingRetained
	})
	if len(held) == 0 {
		return nil
	}
	began, err := s.runningActivities(ctx, g.Name)
	if err != nil {
		return err
	}
	for _, i := range held {
		f := Finding{
			Kind: KindStuckLifecycleAction, Resource: instanceResource(g.Name, i.ID), Since: began[i.ID],
			Evidence: "it is in " + string(i.State), Remedy: groupCommand("describe-lifecycle-hooks", g.Name),
		}
		if i.State == types.LifecycleStateTerminatingRetained {
			f.Evidence += ", where it stays until it is terminated again"
			f.Remedy = terminateCommand(i.ID)
		} else if !s.past(f.Since, s.options.StuckAfter) {
			continue
		}
		s.add(f)
	}
	return nil
}

// runningActivities returns when each instance's unfinished activity began.
func (s *scan) runningActivities(ctx context.Context, group string) (map[string]time.Time, error) {
	began := map[string]time.Time{}
	err := poll.Pages(ctx, s.op, func(ctx context.Context, token *string) (*string, error) {
		out, err := s.autoScaling.DescribeScalingActivities(ctx, &autoscaling.DescribeScalingActivitiesInput{AutoScalingGroupName: &group, NextToken: token})
		if err := replied("autoscaling:DescribeScalingActivities", out, err); err != nil {
			return nil, err
		}
		for _, a := range out.Activities {
			if a.EndTime != nil {
				return nil, nil // the running ones come first
			}
			// AWS gives the instance only in the text.
			for word := range strings.FieldsSeq(aws.ToString(a.Description)) {
				if id, ok := asg.ParseProviderID(strings.TrimRight(word, ".,")); ok && aws.ToTime(a.StartTime).After(began[id]) {
					began[id] = *a.StartTime
				}
			}
		}
		return out.NextToken, nil
	})
	return began, err
}

// replied wraps a call's error, and takes an empty reply for a failure, never for an empty list.
func replied[T any](action awserr.Action, out *T, err error) error {
	if err == nil && out == nil {
		return errclass.Transient(errors.New(string(action) + ": the reply is empty"))
	}
	return awserr.Wrap(action, err)
}

func groupCommand(verb, group string, args ...string) string {
	return remedy.Command(append([]string{"aws", "autoscaling", verb, "--auto-scaling-group-name", group}, args...)...)
}

func terminateCommand(id string) string {
	return remedy.Command("aws", "autoscaling", "terminate-instance-in-auto-scaling-group", "--instance-id", id, "--no-should-decrement-desired-capacity")
}
