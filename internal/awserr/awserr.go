// Package awserr sorts the AWS SDK's errors into belay's classes.
package awserr

import (
	"context"
	"errors"
	"net"
	"net/http"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
)

// Action is an IAM action, such as "eks:DescribeNodegroup".
type Action string

// Wrap names the action that failed, and gives err its class and its answer to
// [belay.Retryable]. It returns nil for nil. Every SDK error passes through it.
func Wrap(action Action, err error) error {
	if err == nil {
		return nil
	}
	if rejected(err) {
		return errclass.Rejected(classify(action, err))
	}
	return classify(action, err)
}

func classify(action Action, err error) error {
	classes := classesOf(err)
	text := string(action) + ": " + unanswered(err)
	if api := apiError(err); api != nil {
		text = string(action) + ": " + api.ErrorCode()
		if slices.Contains(classes, belay.ErrDenied) {
			text = string(action) + " denied"
		}
		if api.ErrorMessage() != "" {
			text += ": " + api.ErrorMessage()
		}
	}
	return errclass.New(text, transient(err), append([]error{err}, classes...)...)
}

func classesOf(err error) []error {
	var params smithy.InvalidParamsError
	switch known := refusalOf(err); {
	case known.classes != nil:
		return known.classes
	case errors.As(err, &params):
		return []error{belay.ErrInvalid}
	case errors.Is(err, context.DeadlineExceeded):
		return []error{belay.ErrTimeout}
	}
	return nil
}

// apiError returns what AWS answered with, or nil.
func apiError(err error) (api smithy.APIError) {
	errors.As(err, &api)
	return api
}

// Code returns the error code that AWS answered with, or "".
func Code(err error) string {
	if api := apiError(err); api != nil {
		return api.ErrorCode()
	}
	return ""
}

// rejected reports whether a call that was sent once certainly changed nothing.
// After a server error, a lost reply or a cancellation it may have.
func rejected(err error) bool {
	var (
		params   smithy.InvalidParamsError
		encoding *smithy.SerializationError
		network  *net.OpError
		dns      *net.DNSError
	)
	switch {
	case errors.As(err, &params), errors.As(err, &encoding), errors.As(err, &dns), throttled(err), refusalOf(err).temporary:
		return true
	case errors.As(err, &network):
		return network.Op == "dial"
	case Code(err) != "":
		return !transient(err)
	}
	// The SDK has no type for this: the request was never signed, so never sent.
	return err != nil && strings.Contains(err.Error(), "get identity: ")
}

// unanswered drops the SDK's "operation error EKS: X" prefix, which the action repeats.
func unanswered(err error) string {
	var op *smithy.OperationError
	if errors.As(err, &op) && op.Err != nil && !errors.Is(err, belay.ErrTimeout) {
		err = op.Err
	}
	return strings.Join(strings.Fields(err.Error()), " ")
}

func throttled(err error) bool {
	return status(err) == http.StatusTooManyRequests ||
		retry.IsErrorThrottles(retry.DefaultThrottles).IsErrorThrottle(err) == aws.TrueTernary
}

func transient(err error) bool {
	var api smithy.APIError
	var garbled *smithy.DeserializationError
	switch {
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded), throttled(err), refusalOf(err).temporary:
		return true
	case errors.As(err, &api) && api.ErrorFault() == smithy.FaultServer:
		return true
	case errors.As(err, &garbled) && status(err) < http.StatusMultipleChoices:
		return true // a good reply, cut short
	}
	return retry.IsErrorRetryables(retry.DefaultRetryables).IsErrorRetryable(err) == aws.TrueTernary
}

func status(err error) int {
	var reply interface{ HTTPStatusCode() int }
	if errors.As(err, &reply) {
		return reply.HTTPStatusCode()
	}
	return 0
}
