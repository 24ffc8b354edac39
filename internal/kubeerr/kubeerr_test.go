package kubeerr_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/kubeerr"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestErrorsGetTheirClass(t *testing.T) {
	nodes := corev1.Resource("nodes")
	transport := func(err error) error { return &url.Error{Op: "Patch", URL: "https://127.0.0.1", Err: err} }
	classes := []error{belay.ErrDenied, belay.ErrNotFound, belay.ErrExists, belay.ErrConflict, belay.ErrInvalid, belay.ErrTimeout}
	for name, c := range map[string]struct {
		err, class          error
		retryable, rejected bool
	}{
		"forbidden":       {apierrors.NewForbidden(nodes, "a", errors.New("no")), belay.ErrDenied, false, true},
		"unauthorized":    {apierrors.NewUnauthorized("who?"), errclass.ErrCredentials, true, true},
		"not found":       {apierrors.NewNotFound(nodes, "a"), belay.ErrNotFound, false, true},
		"a proxy's 404":   {apierrors.NewGenericServerResponse(http.StatusNotFound, "get", nodes, "a", "<html>", 0, true), nil, true, true},
		"exists":          {apierrors.NewAlreadyExists(nodes, "a"), belay.ErrExists, false, true},
		"conflict":        {apierrors.NewConflict(nodes, "a", errors.New("modified")), belay.ErrConflict, true, true},
		"bad request":     {apierrors.NewBadRequest("bad"), belay.ErrInvalid, false, true},
		"throttled":       {apierrors.NewTooManyRequests("slow down", 1), nil, true, true},
		"expired":         {apierrors.NewResourceExpired("too old"), nil, true, true},
		"server error":    {apierrors.NewInternalError(errors.New("etcd")), nil, true, false},
		"server timeout":  {apierrors.NewTimeoutError("slow", 0), nil, true, false},
		"refused":         {transport(&net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}), nil, true, true},
		"reset":           {transport(&net.OpError{Op: "read", Err: syscall.ECONNRESET}), nil, true, false},
		"cut short":       {fmt.Errorf("reading: %w", io.ErrUnexpectedEOF), nil, true, false},
		"bad certificate": {transport(&tls.CertificateVerificationError{Err: errors.New("unknown authority")}), nil, false, true},
		"cancelled":       {transport(context.Canceled), nil, true, false},
		"deadline":        {context.DeadlineExceeded, belay.ErrTimeout, true, false},
		"rate limiter":    {errors.New("client rate limiter Wait returned an error: rate: Wait(n=1) would exceed context deadline"), nil, true, true},
		"unknown":         {errors.New("from a fake's reactor"), nil, false, false},
	} {
		t.Run(name, func(t *testing.T) {
			err := kubeerr.Wrap("patch nodes", c.err)
			assert.ErrorIs(t, err, c.err)
			assert.ErrorContains(t, err, "patch nodes")
			assert.Equal(t, apierrors.ReasonForError(c.err), apierrors.ReasonForError(err))
			assert.Equal(t, c.retryable, belay.Retryable(err))
			assert.Equal(t, c.rejected, kubeerr.Rejected(err))
			for _, class := range classes {
				assert.Equal(t, errors.Is(c.class, class), errors.Is(err, class), class)
			}
		})
	}
}

func TestDenialNamesTheVerb(t *testing.T) {
	assert.EqualError(t, kubeerr.Wrap("list pods", apierrors.NewUnauthorized("token\nexpired")), "list pods: token expired")
}

func TestNilIsNoError(t *testing.T) {
	assert.NoError(t, kubeerr.Wrap("list pods", nil))
	assert.False(t, kubeerr.Rejected(nil))
}
