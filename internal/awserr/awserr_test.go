package awserr_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"syscall"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/awserr"
	"github.com/belay/belay/internal/request"
)

func reply(status int, err error) error {
	return &smithyhttp.ResponseError{Response: &smithyhttp.Response{Response: &http.Response{StatusCode: status}}, Err: err}
}

func coded(status int, code string) error {
	return reply(status, &smithy.GenericAPIError{Code: code, Message: "Because"})
}

func network(op string, errno syscall.Errno) error {
	return &smithyhttp.RequestSendError{Err: &net.OpError{Op: op, Err: errno}}
}

func TestClasses(t *testing.T) {
	for name, c := range map[string]struct {
		err, class          error
		retryable, rejected bool
	}{
		"denied":           {coded(403, "AccessDenied"), belay.ErrDenied, false, true},
		"denied by EC2":    {coded(403, "UnauthorizedOperation"), belay.ErrDenied, false, true},
		"not found":        {coded(404, "ResourceNotFoundException"), belay.ErrNotFound, false, true},
		"refused":          {coded(400, "ValidationError"), nil, false, true},
		"bad parameters":   {smithy.InvalidParamsError{}, belay.ErrInvalid, false, true},
		"throttled":        {coded(400, "Throttling"), nil, true, true},
		"throttled by EC2": {coded(503, "RequestLimitExceeded"), nil, true, true},
		"server error":     {coded(500, "InternalFailure"), nil, true, false},
		"bad gateway":      {reply(502, io.EOF), nil, true, false},
		"reply cut short":  {reply(200, &smithy.DeserializationError{Err: io.ErrUnexpectedEOF}), nil, true, false},
		"never connected":  {network("dial", syscall.ECONNREFUSED), nil, true, true},
		"connection lost":  {network("read", syscall.ECONNRESET), nil, true, false},
		"cancelled":        {&aws.RequestCanceledError{Err: context.Canceled}, context.Canceled, true, false},
		"too slow":         {&aws.RequestCanceledError{Err: context.DeadlineExceeded}, belay.ErrTimeout, true, false},
		"no credentials":   {errors.New("get identity: get credentials: none"), nil, false, true},
		"a mystery":        {errors.New("?"), nil, false, false},
	} {
		t.Run(name, func(t *testing.T) {
			original := &smithy.OperationError{ServiceID: "EKS", OperationName: "Op", Err: c.err}
			err := awserr.Wrap("eks:Op", original)
			require.ErrorIs(t, err, original)
			require.Regexp(t, `^eks:Op[: ]`, err.Error())
			if c.class != nil {
				require.ErrorIs(t, err, c.class)
			}
			require.Equal(t, c.retryable, belay.Retryable(err))
			require.Equal(t, c.rejected, request.OutcomeOf(err) == request.NotApplied)
		})
	}
	require.NoError(t, awserr.Wrap("eks:Op", nil))
}
