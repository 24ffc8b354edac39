package belaytest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"syscall"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// service is how one AWS service finds its handlers and words its faults.
type service struct {
	prefix    string // of its IAM actions
	route     func(*Cloud, shape) (route, bool)
	denied    func(message string) error
	throttled func() error
	failed    func() error
	expired   func() error
}

func serviceOf(id string) (service, bool) {
	switch id {
	case eks.ServiceID:
		return eksService(), true
	case autoscaling.ServiceID:
		return autoScalingService(), true
	case ec2.ServiceID:
		return ec2Service(), true
	case sqs.ServiceID:
		return sqsService(), true
	}
	return service{}, false
}

const tokenExpired = "The security token included in the request is expired"

// route is one input bound to its handler.
type route struct {
	call Call
	// permission is the IAM action, without its prefix, if that is not the operation's name.
	permission string
	serve      func(ctx context.Context, caller *Process, stale time.Duration) (shape, error)
}

// read routes to a handler that answers as of a time, with the cloud locked.
func read[In, Out any](c *Cloud, resource string, in *In, handle func(*In, time.Time) (*Out, error)) route {
	return route{call: Call{Resource: resource}, serve: func(_ context.Context, _ *Process, stale time.Duration) (shape, error) {
		c.lock()
		defer c.unlock()
		return handle(in, time.Now().Add(-max(stale, c.options.ReadLag)))
	}}
}

// write routes to a handler that changes the world, with the cloud locked.
func write[In, Out any](c *Cloud, resource string, in *In, handle func(*In) (*Out, error)) route {
	sent := *in // a call may be applied after its caller has moved on
	return route{call: Call{Resource: resource, Writes: true}, serve: func(context.Context, *Process, time.Duration) (shape, error) {
		c.lock()
		defer c.unlock()
		return handle(&sent)
	}}
}

// only returns the one name in names, or "" if a call is about more or fewer.
func only(names []string) string {
	if len(names) == 1 {
		return names[0]
	}
	return ""
}

// render turns a fault or a cancellation into what the SDK would have returned.
func (s service) render(err error) error {
	var missing denial
	switch {
	case errors.As(err, &missing):
		return s.denied(fmt.Sprintf("User: arn:aws:iam::%s:user/belaytest is not authorized to perform: %s", account, missing.action))
	case errors.Is(err, Throttled):
		return s.throttled()
	case errors.Is(err, Failed):
		return s.failed()
	case errors.Is(err, Expired):
		return s.expired()
	case errors.Is(err, GroupBusy):
		return reply(http.StatusBadRequest, &astypes.ScalingActivityInProgressFault{Message: aws.String("Scaling activity is in progress and blocks this action")})
	case errors.Is(err, ReplyLost):
		return &smithyhttp.RequestSendError{Err: &net.OpError{Op: "read", Net: "tcp", Err: syscall.ECONNRESET}}
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return &aws.RequestCanceledError{Err: err}
	}
	return err
}

// reply wraps a service's error as the SDK's deserializers do.
func reply(status int, err error) error {
	return &awshttp.ResponseError{
		RequestID: "belaytest",
		ResponseError: &smithyhttp.ResponseError{
			Response: &smithyhttp.Response{Response: &http.Response{StatusCode: status}},
			Err:      err,
		},
	}
}

// generic is a reply whose code the SDK has no type for.
func generic(status int, code, message string) error {
	return reply(status, &smithy.GenericAPIError{Code: code, Message: message})
}
