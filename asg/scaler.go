package asg

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/smithy-go/metrics"
	"github.com/aws/smithy-go/tracing"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/check"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/expiring"
	"github.com/belay/belay/internal/observe"
	"github.com/belay/belay/internal/poll"
	"github.com/belay/belay/internal/remedy"
)

// ScalerAPI is the part of *autoscaling.Client that a [Scaler] uses.
type ScalerAPI interface {
	CacheAPI
	DescribeScalingActivities(context.Context, *autoscaling.DescribeScalingActivitiesInput, ...func(*autoscaling.Options)) (*autoscaling.DescribeScalingActivitiesOutput, error)
	SetDesiredCapacity(context.Context, *autoscaling.SetDesiredCapacityInput, ...func(*autoscaling.Options)) (*autoscaling.SetDesiredCapacityOutput, error)
	SetInstanceProtection(context.Context, *autoscaling.SetInstanceProtectionInput, ...func(*autoscaling.Options)) (*autoscaling.SetInstanceProtectionOutput, error)
	TerminateInstanceInAutoScalingGroup(context.Context, *autoscaling.TerminateInstanceInAutoScalingGroupInput, ...func(*autoscaling.Options)) (*autoscaling.TerminateInstanceInAutoScalingGroupOutput, error)
}

// The steps that a [Scaler] reports, beside those of every operation.
const (
	StepResize    belay.Step = "resize"    // AWS accepted a desired size; Detail is a [Resize]
	StepTerminate belay.Step = "terminate" // AWS answered for a batch of instances
	StepProtect   belay.Step = "protect"   // AWS changed the scale-in protection of a batch
)

// ScalerOptions configures a [Scaler].
type ScalerOptions struct {
	// Cache, if set, shows each change at once. The Scaler never decides anything from it.
	Cache *Cache
	// PollInterval is about how long to wait between polls of a group. Zero means 5 s.
	PollInterval time.Duration
	// Logger receives every event, and each leftover by name. Nil logs nothing.
	Logger *slog.Logger
	// MeterProvider and TracerProvider receive metrics and spans, as in the AWS SDK. Nil sends none.
	MeterProvider  metrics.MeterProvider
	TracerProvider tracing.TracerProvider
}

// Scaler changes the capacity of groups, each time from a live read. It is safe
// for concurrent use. Share one within a program: it makes one change to a group at
// a time, and knows a read that is older than its own last change for a stale one.
// Each call to AWS has 30 s, and a change that takes longer is in doubt.
//
// An OnEvent callback may run under the group's lock. It must not change the same
// group through this Scaler, or check an increase of it: that would wait for itself.
//
// AWS has no compare-and-set, so another program's change between that read and
// the write, or too recent for the read to show, can be overwritten.
type Scaler struct {
	client   ScalerAPI
	cache    *Cache
	observer observe.Observer
	interval time.Duration
	invalid  error // of the options; every call returns it
	locks    groupLocks
}

// NewScaler returns a Scaler. It makes no call and starts no goroutine.
func NewScaler(client ScalerAPI, opts ...func(*ScalerOptions)) *Scaler {
	o := check.Options(opts)
	invalid := check.Default("PollInterval", &o.PollInterval, 5*time.Second)
	if client == nil {
		invalid = errclass.Invalid("client", "must not be nil")
	}
	return &Scaler{
		client: client, cache: o.Cache, observer: observe.New(o.Logger, o.MeterProvider, o.TracerProvider),
		interval: o.PollInterval, invalid: invalid, locks: groupLocks{byGroup: expiring.NewMap[string, *groupLock](writesLast)},
	}
}

// Group reads one group from AWS, in one call. Like any read it may be a few seconds behind.
func (s *Scaler) Group(ctx context.Context, name string) (_ Group, err error) {
	ctx, c := s.begin(ctx, "read auto scaling group", name, nil)
	defer c.op.End(ctx, &err)
	if c.invalid != nil {
		return Group{}, c.invalid
	}
	return c.describe(ctx)
}

// call is one public call about one group.
type call struct {
	*Scaler
	op      *observe.Op
	group   string
	invalid error // of the Scaler's options or the group's name
}

func (s *Scaler) begin(ctx context.Context, name, group string, onEvent func(belay.Event)) (context.Context, call) {
	c := call{Scaler: s, group: strings.TrimSpace(group)}
	ctx, c.op = s.observer.Begin(ctx, name, belay.Resource{Kind: belay.KindGroup, ID: c.group}, onEvent)
	if c.group == "" || utf8.RuneCountInString(c.group) > 255 {
		c.invalid = errclass.Invalid("group name", "must have 1 to 255 characters")
	}
	c.invalid = cmp.Or(s.invalid, c.invalid)
	return ctx, c
}

// describe reads the group live.
func (c call) describe(ctx context.Context) (Group, error) {
	described, err := c.describeRaw(ctx)
	if err != nil {
		return Group{}, err
	}
	return newGroup(*described), nil
}

func (c call) describeRaw(ctx context.Context) (found *types.AutoScalingGroup, _ error) {
	query := autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: []string{c.group}}
	err := reader{client: c.client}.groups(ctx, query, func(described types.AutoScalingGroup) {
		if aws.ToString(described.AutoScalingGroupName) == c.group {
			found = &described
		}
	})
	switch {
	case err != nil:
		return nil, err
	case found == nil:
		return nil, errclass.Final(errors.New("no such group"), belay.ErrNotFound)
	case found.DesiredCapacity == nil:
		return nil, errclass.Transient(errors.New("autoscaling:DescribeAutoScalingGroups: the reply has no desired size"))
	}
	return found, nil
}

// changeable refuses a group that we may not change, or that has suspended a
// process which the change needs.
func (g Group) changeable(needs ...string) error {
	switch {
	case g.Deleting:
		return errclass.Conflict("the group is being deleted")
	case g.Operator != "":
		return errclass.Conflict("the group takes changes only from its operator, %s", g.Operator)
	}
	for _, process := range needs {
		if slices.Contains(g.Suspended, process) {
			return errclass.Conflict("the group's %s process is suspended", process)
		}
	}
	return nil
}

// countable refuses a group whose sizes can't be compared with its instances.
func (g Group) countable() error {
	if g.Unit != "" {
		return errclass.Invalid("group", "its desired capacity type is "+g.Unit+", which belay can't count instances in")
	}
	return nil
}

// nextPoll is the progress of an operation that has to poll again.
func (s *Scaler) nextPoll() belay.Progress {
	return belay.Progress{RetryAfter: poll.Jitter("scaler", s.interval)}
}

// failed is the error of a call that had changed something.
func (c call) failed(cause error, left ...belay.Leftover) error {
	return &belay.Error{Op: c.op.String(), Cause: cause, Left: left}
}

func (c call) instanceLeft(id string, state belay.LeftState, reason error) belay.Leftover {
	return belay.Leftover{
		Resource: belay.Resource{Kind: belay.KindInstance, Scope: c.group, ID: id}, State: state, Reason: reason,
		Remedy: remedy.Command("aws", "autoscaling", "describe-auto-scaling-instances", "--instance-ids", id),
	}
}

// history is the command that shows what a group has done lately, and why.
func (c call) history() string {
	return remedy.Command("aws", "autoscaling", "describe-scaling-activities", "--auto-scaling-group-name", c.group, "--max-items", "20")
}

// sendOnce turns the SDK's retries off, since they would repeat a change whose reply was lost.
func sendOnce(o *autoscaling.Options) { o.RetryMaxAttempts = 1 }
