// Package kubeerr sorts client-go's errors into belay's classes.
package kubeerr

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"regexp"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
)

// Action is an RBAC verb and resource, such as "patch nodes" or "create pods/eviction".
type Action string

// Wrap names the action that failed, and gives err its class and its answer to
// [belay.Retryable]. It returns nil for nil. Every client-go error passes through
// it, and apimachinery's IsNotFound and the like still work on the result.
//
// Test for a missing object with [belay.ErrNotFound]: unlike IsNotFound, it does
// not match a 404 from a proxy in front of the API server. A failed write
// condition is [belay.ErrConflict], and retryable after reading again.
func Wrap(action Action, err error) error {
	if err == nil {
		return nil
	}
	kind, text := class(err), string(action)
	if errors.Is(kind, belay.ErrDenied) {
		text += " denied"
	}
	wrapped := errclass.New(text+": "+strings.Join(strings.Fields(err.Error()), " "), transient(err), err, kind)
	if Rejected(err) {
		return errclass.Rejected(wrapped)
	}
	return wrapped
}

// Rejected reports whether a request certainly changed nothing. After a server
// error, a lost reply or a cancellation it may have.
func Rejected(err error) bool {
	var network *net.OpError
	var certificate *tls.CertificateVerificationError
	switch code := status(err); {
	case Admission(err):
		return true
	case code != 0:
		return code >= http.StatusBadRequest && code < http.StatusInternalServerError && code != http.StatusRequestTimeout
	case errors.As(err, &network):
		return network.Op == "dial"
	}
	return errors.As(err, &certificate) || unsent(err)
}

// admission matches the API server's accounts of what admission control has stopped.
var admission = regexp.MustCompile(`admission webhook ".*" denied the request|failed calling webhook "|ValidatingAdmissionPolicy '.*' (with binding '.*' )?denied request`)

// Admission reports whether an admission webhook or policy stopped the request, or a
// webhook that must be asked could not be. The status code is then the webhook's choice.
func Admission(err error) bool {
	var api apierrors.APIStatus
	return errors.As(err, &api) && admission.MatchString(api.Status().Message)
}

// Unserved reports whether the API server itself says that it has no such API, as opposed to no such object.
func Unserved(err error) bool {
	switch status(err) {
	case http.StatusNotFound:
		return !apierrors.IsUnexpectedServerError(err) && strings.Contains(err.Error(), "could not find the requested resource")
	case http.StatusBadRequest: // it has only an older version
		return strings.Contains(err.Error(), "is registered for version")
	case http.StatusMethodNotAllowed:
		return !Admission(err)
	}
	return false
}

func class(err error) error {
	switch code := status(err); {
	case code == http.StatusUnauthorized:
		return errclass.ErrCredentials
	case code == http.StatusForbidden:
		return belay.ErrDenied
	case code == http.StatusNotFound && !apierrors.IsUnexpectedServerError(err):
		return belay.ErrNotFound
	case apierrors.IsAlreadyExists(err):
		return belay.ErrExists
	case code == http.StatusConflict:
		return belay.ErrConflict
	case code == http.StatusBadRequest, code == http.StatusUnprocessableEntity:
		return belay.ErrInvalid
	case errors.Is(err, context.DeadlineExceeded):
		return belay.ErrTimeout
	}
	return nil
}

func transient(err error) bool {
	switch code := status(err); code {
	case 0:
		return unanswered(err)
	case http.StatusNotFound:
		return apierrors.IsUnexpectedServerError(err)
	case http.StatusConflict:
		return !apierrors.IsAlreadyExists(err)
	case http.StatusUnauthorized, http.StatusRequestTimeout, http.StatusGone, http.StatusTooManyRequests:
		return true
	default:
		return code >= http.StatusInternalServerError
	}
}

// unanswered reports whether err is a request that got no whole reply, and might next time.
func unanswered(err error) bool {
	var certificate *tls.CertificateVerificationError
	if errors.As(err, &certificate) {
		return false
	}
	var network net.Error // every *url.Error is one
	return errors.As(err, &network) || errors.Is(err, context.Canceled) ||
		errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		unsent(err) || strings.Contains(err.Error(), "when reading response body")
}

// unsent reports whether the client's own rate limiter gave up. client-go has no type for that.
func unsent(err error) bool {
	return err != nil && strings.Contains(err.Error(), "client rate limiter Wait returned an error")
}

func status(err error) int {
	var api apierrors.APIStatus
	if errors.As(err, &api) {
		return int(api.Status().Code)
	}
	return 0
}
