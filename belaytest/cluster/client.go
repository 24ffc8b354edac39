package cluster

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/belay/belay/belaytest"
)

// Client returns a clientset of a new process. It has no rate limit, unless an
// option sets QPS and Burst.
func (c *Cluster) Client(opts ...func(*rest.Config)) *kubernetes.Clientset {
	return c.ClientFor(c.cloud.NewProcess(), opts...)
}

// ClientFor is like [Cluster.Client], for a process that has other clients too.
func (c *Cluster) ClientFor(p *belaytest.Process, opts ...func(*rest.Config)) *kubernetes.Clientset {
	config := c.ConfigFor(p)
	for _, apply := range opts {
		apply(config)
	}
	return must(kubernetes.NewForConfig(config))
}

// ConfigFor returns the configuration behind [Cluster.ClientFor]. It opens no socket.
func (c *Cluster) ConfigFor(p *belaytest.Process) *rest.Config {
	return &rest.Config{Host: "http://cluster.invalid", Transport: transport{c, p}, QPS: -1}
}

// Admin returns a clientset for the test's own use. Its calls take no time, meet
// no fault, and are left out of [belaytest.Cloud.Calls].
func (c *Cluster) Admin() *kubernetes.Clientset { return c.ClientFor(nil) }

// transport is the API server as one process sees it. The admin has no process.
type transport struct {
	cluster *Cluster
	process *belaytest.Process
}

// RoundTrip implements [http.RoundTripper].
func (t transport) RoundTrip(req *http.Request) (*http.Response, error) {
	r, err := t.cluster.parse(req)
	if err != nil {
		return r.fail(err)
	}
	var answer runtime.Object
	var stream *watcher
	apply := func(stale time.Duration) (err error) {
		t.cluster.lock()
		defer t.cluster.unlock()
		if r.verb == verbWatch {
			stream, err = t.cluster.newWatcher(r, stale)
		} else {
			answer, err = t.cluster.handle(r, stale)
		}
		return err
	}

	var crashed <-chan struct{}
	if t.process != nil {
		crashed, err = t.process.Crashed(), t.process.Serve(req.Context(), r.call(), apply)
	} else if err = req.Context().Err(); err == nil {
		err = apply(0)
	}
	switch {
	case err != nil:
		return r.fail(err)
	case stream != nil:
		stream.start(crashed)
		return r.respond(http.StatusOK, r.format.MediaType, stream), nil
	case r.verb == verbCreate:
		return r.encode(http.StatusCreated, answer)
	default:
		return r.encode(http.StatusOK, answer)
	}
}

// fail renders an error as the real server, or the network, would.
func (r *request) fail(err error) (*http.Response, error) {
	switch {
	case errors.Is(err, belaytest.Denied):
		err = r.forbidden()
	case errors.Is(err, belaytest.Expired):
		err = apierrors.NewUnauthorized("Unauthorized")
	case errors.Is(err, belaytest.Failed):
		err = apierrors.NewInternalError(errors.New("etcdserver: request timed out"))
	case errors.Is(err, belaytest.Throttled):
		text := strings.NewReader("Too many requests, please try again later.\n")
		resp := r.respond(http.StatusTooManyRequests, "text/plain; charset=utf-8", io.NopCloser(text))
		resp.Header.Set("Retry-After", "1")
		return resp, nil
	case errors.Is(err, belaytest.ReplyLost):
		return nil, &net.OpError{Op: "read", Net: "tcp", Err: syscall.ECONNRESET}
	}
	var refusal *apierrors.StatusError
	if !errors.As(err, &refusal) {
		return nil, err
	}
	status := typed(refusal.ErrStatus)
	resp, err := r.encode(int(status.Code), status)
	if err == nil && status.Details != nil && status.Details.RetryAfterSeconds > 0 {
		resp.Header.Set("Retry-After", strconv.Itoa(int(status.Details.RetryAfterSeconds)))
	}
	return resp, err
}

func (r *request) forbidden() error {
	scope := "at the cluster scope"
	if r.namespace != "" {
		scope = fmt.Sprintf("in the namespace %q", r.namespace)
	}
	return apierrors.NewForbidden(r.table.groupResource(), r.name,
		fmt.Errorf(`User "belaytest" cannot %s resource %q in API group %q %s`, r.verb, r.resource(), r.table.gvk.Group, scope)) //nolint:staticcheck // the server's words
}

func typed(status metav1.Status) *metav1.Status {
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	return &status
}

func (r *request) encode(code int, o runtime.Object) (*http.Response, error) {
	var body bytes.Buffer
	if err := r.format.Serializer.Encode(o, &body); err != nil {
		return nil, err
	}
	return r.respond(code, r.format.MediaType, io.NopCloser(&body)), nil
}

func (r *request) respond(code int, mediaType string, body io.ReadCloser) *http.Response {
	return &http.Response{
		StatusCode: code, Status: strconv.Itoa(code) + " " + http.StatusText(code),
		Header: http.Header{"Content-Type": {mediaType}}, Body: body, ContentLength: -1, Request: r.http,
	}
}
