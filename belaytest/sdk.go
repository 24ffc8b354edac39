package belaytest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/smithy-go/middleware"
)

// Config returns the configuration of a new [Process].
func (c *Cloud) Config() aws.Config { return c.NewProcess().Config() }

// Config returns a configuration whose clients talk to the simulated cloud.
func (p *Process) Config() aws.Config {
	return aws.Config{
		Region:       region,
		BaseEndpoint: aws.String("http://127.0.0.1:1"),
		Retryer:      p.retryer(),
		HTTPClient:   noNetwork{},
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: "belaytest", SecretAccessKey: "belaytest"}, nil
		}),
		APIOptions: []func(*middleware.Stack) error{p.intercept},
	}
}

type noNetwork struct{}

func (noNetwork) Do(*http.Request) (*http.Response, error) {
	return nil, fmt.Errorf("belaytest: no network: %w", errors.ErrUnsupported)
}

// shape is an SDK input or output. The middleware stack gives them no type.
type shape = any

type inputKey struct{}

// intercept keeps the typed input once the SDK has validated it, and answers
// where the request would go on the wire, which is inside the SDK's retry loop.
func (p *Process) intercept(stack *middleware.Stack) error {
	keep := middleware.InitializeMiddlewareFunc("belaytest:input", func(
		ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler,
	) (middleware.InitializeOutput, middleware.Metadata, error) {
		return next.HandleInitialize(middleware.WithStackValue(ctx, inputKey{}, in.Parameters), in)
	})
	answer := middleware.FinalizeMiddlewareFunc("belaytest:answer", func(
		ctx context.Context, _ middleware.FinalizeInput, _ middleware.FinalizeHandler,
	) (middleware.FinalizeOutput, middleware.Metadata, error) {
		out, err := p.answer(ctx, middleware.GetStackValue(ctx, inputKey{}))
		return middleware.FinalizeOutput{Result: out}, middleware.Metadata{}, err
	})
	return errors.Join(stack.Initialize.Add(keep, middleware.After), stack.Finalize.Add(answer, middleware.After))
}

func (p *Process) answer(ctx context.Context, in shape) (shape, error) {
	svc, ok := serviceOf(middleware.GetServiceID(ctx))
	var r route
	if ok {
		r, ok = svc.route(p.cloud, in)
	}
	if !ok {
		return nil, fmt.Errorf("belaytest: this call is not simulated: %w", errors.ErrUnsupported)
	}
	r.call.Action = svc.prefix + ":" + cmp.Or(r.permission, middleware.GetOperationName(ctx))

	var out shape
	err := p.Serve(ctx, r.call, func(stale time.Duration) (err error) {
		out, err = r.serve(ctx, p, stale)
		return err
	})
	if err != nil {
		return nil, svc.render(err)
	}
	return out, nil
}
