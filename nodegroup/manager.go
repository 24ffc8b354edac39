package nodegroup

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/aws/smithy-go/metrics"
	"github.com/aws/smithy-go/tracing"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/check"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/expiring"
	"github.com/belay/belay/internal/observe"
	"github.com/belay/belay/internal/poll"
)

// API is the part of *eks.Client that a [Manager] uses.
type API interface {
	CreateNodegroup(context.Context, *eks.CreateNodegroupInput, ...func(*eks.Options)) (*eks.CreateNodegroupOutput, error)
	DescribeNodegroup(context.Context, *eks.DescribeNodegroupInput, ...func(*eks.Options)) (*eks.DescribeNodegroupOutput, error)
	DeleteNodegroup(context.Context, *eks.DeleteNodegroupInput, ...func(*eks.Options)) (*eks.DeleteNodegroupOutput, error)
	TagResource(context.Context, *eks.TagResourceInput, ...func(*eks.Options)) (*eks.TagResourceOutput, error)
	UntagResource(context.Context, *eks.UntagResourceInput, ...func(*eks.Options)) (*eks.UntagResourceOutput, error)
}

// Creator is [Manager.CreateNodegroup], for callers to embed or fake.
type Creator interface {
	CreateNodegroup(context.Context, *eks.CreateNodegroupInput, ...func(*CreateOptions)) (*types.Nodegroup, error)
}

// Deleter is [Manager.DeleteNodegroup], for callers to embed or fake.
type Deleter interface {
	DeleteNodegroup(context.Context, *eks.DeleteNodegroupInput, ...func(*DeleteOptions)) error
}

var (
	_ Creator = (*Manager)(nil)
	_ Deleter = (*Manager)(nil)
)

// The steps that a [Manager] reports, beside those of every operation.
const (
	StepCreate belay.Step = "create" // EKS accepted the create
	StepAdopt  belay.Step = "adopt"  // the node group exists, under the caller's key
	StepDelete belay.Step = "delete" // EKS accepted the delete
)

// Options configures a [Manager].
type Options struct {
	// PollInterval is about how long to wait between polls of a node group. Zero means 6 s.
	PollInterval time.Duration
	// Logger receives every event, and each leftover by name. Nil logs nothing.
	Logger *slog.Logger
	// MeterProvider and TracerProvider receive metrics and spans, as in the AWS SDK. Nil sends none.
	MeterProvider  metrics.MeterProvider
	TracerProvider tracing.TracerProvider
}

// base is what a [Manager] and an [Updater] have in common.
type base struct {
	reads    eks.DescribeNodegroupAPIClient
	observer observe.Observer
	interval time.Duration
	invalid  error // of the client or the options; every call returns it
}

func newBase(client eks.DescribeNodegroupAPIClient, o Options) base {
	invalid := check.Default("PollInterval", &o.PollInterval, 6*time.Second)
	if client == nil {
		invalid = errclass.Invalid("client", "must not be nil")
	}
	return base{client, observe.New(o.Logger, o.MeterProvider, o.TracerProvider), o.PollInterval, invalid}
}

// nextPoll is the progress of an operation that has to poll again.
func (b base) nextPoll() belay.Progress {
	return belay.Progress{RetryAfter: poll.Jitter("node group", b.interval)}
}

// Manager creates and deletes node groups. It is safe for concurrent use.
type Manager struct {
	base
	client  API
	started *expiring.Cache[createID, startedCreate] // by steps, and not seen to end
}

// New returns a Manager. It makes no call and starts no goroutine.
func New(client API, opts ...func(*Options)) *Manager {
	return &Manager{newBase(client, check.Options(opts)), client, expiring.NewCache[createID, startedCreate](24 * time.Hour)}
}

// sendOnce turns the SDK's retries off, since they would hide a lost reply.
func sendOnce(o *eks.Options) { o.RetryMaxAttempts = 1 }

// AutoScalingGroups returns the names of the Auto Scaling groups behind a node
// group, in one call. It never returns an empty list, which AWS's listings would
// take for the whole account: a node group that has none gives
// [belay.ErrNotFound], which is retryable while it is being created.
func (m *Manager) AutoScalingGroups(ctx context.Context, cluster, name string) (names []string, err error) {
	t, err := newTarget(cluster, name)
	ctx, op := m.observer.Begin(ctx, "find auto scaling groups of node group", t.resource(), nil)
	defer op.End(ctx, &err)
	if err := cmp.Or(m.invalid, err); err != nil {
		return nil, err
	}
	n, err := m.describeExisting(ctx, t)
	if err != nil {
		return nil, err
	}
	for _, g := range cmp.Or(n.Resources, &types.NodegroupResources{}).AutoScalingGroups {
		if name := aws.ToString(g.Name); name != "" {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return nil, errclass.New("it is "+string(n.Status)+", and has none", n.Status == types.NodegroupStatusCreating, belay.ErrNotFound)
	}
	return names, nil
}
