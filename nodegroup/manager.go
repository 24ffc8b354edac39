package nodegroup

import (
	"context"
	"log/slog"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/aws/smithy-go/metrics"
	"github.com/aws/smithy-go/tracing"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/check"
	"github.com/belay/belay/internal/errclass"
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
	client API
}

// New returns a Manager. It makes no call and starts no goroutine.
func New(client API, opts ...func(*Options)) *Manager {
	return &Manager{newBase(client, check.Options(opts)), client}
}

// sendOnce turns the SDK's retries off, since they would hide a lost reply.
func sendOnce(o *eks.Options) { o.RetryMaxAttempts = 1 }
