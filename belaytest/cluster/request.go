package cluster

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/belay/belay/belaytest"
)

// verb is what RBAC calls a request.
type verb string

const (
	verbGet    verb = "get"
	verbList   verb = "list"
	verbWatch  verb = "watch"
	verbCreate verb = "create"
	verbUpdate verb = "update"
	verbPatch  verb = "patch"
	verbDelete verb = "delete"
)

const (
	subStatus   = "status"
	subEviction = "eviction"
)

// request is a parsed call to the API.
type request struct {
	http   *http.Request
	format runtime.SerializerInfo // of the reply

	verb                 verb
	table                *table
	namespace, name, sub string
	dryRun               bool

	query    metav1.ListOptions   // get, list, watch
	filter   filter               // list, watch
	object   object               // create, update
	patch    []byte               // patch
	deletion metav1.DeleteOptions // delete, eviction
}

// parse reads a request. Even with an error, the result can render a reply.
func (c *Cluster) parse(req *http.Request) (*request, error) {
	r := &request{http: req, dryRun: req.URL.Query().Has("dryRun")}
	mediaType := runtime.ContentTypeJSON
	if strings.HasPrefix(req.Header.Get("Accept"), runtime.ContentTypeProtobuf) {
		mediaType = runtime.ContentTypeProtobuf
	}
	r.format, _ = runtime.SerializerInfoForMediaType(scheme.Codecs.SupportedMediaTypes(), mediaType)

	var body []byte
	if req.Body != nil {
		defer req.Body.Close()
		var err error
		if body, err = io.ReadAll(req.Body); err != nil {
			return r, err
		}
	}
	query := req.URL.Query()
	if err := metav1.Convert_url_Values_To_v1_ListOptions(&query, &r.query, nil); err != nil {
		return r, apierrors.NewBadRequest(err.Error())
	}
	if !r.route(c.tables) || !r.chooseVerb() {
		return r, fmt.Errorf("cluster: %s %s: %w", req.Method, req.URL.Path, errors.ErrUnsupported)
	}
	if err := r.readArguments(body); err != nil {
		return r, apierrors.NewBadRequest(err.Error())
	}
	return r, nil
}

// route reads the path, and reports whether it is simulated.
func (r *request) route(tables []*table) bool {
	parts := strings.Split(strings.Trim(r.http.URL.Path, "/"), "/")
	var group string
	switch {
	case len(parts) > 2 && parts[0] == "api" && parts[1] == "v1":
		parts = parts[2:]
	case len(parts) > 3 && parts[0] == "apis" && parts[2] == "v1":
		group, parts = parts[1], parts[3:]
	default:
		return false
	}
	if len(parts) > 2 && parts[0] == "namespaces" {
		r.namespace, parts = parts[1], parts[2:]
	}
	i := slices.IndexFunc(tables, func(t *table) bool { return t.gvk.Group == group && t.resource == parts[0] })
	if i < 0 || len(parts) > 3 {
		return false
	}
	parts = append(parts, "", "")
	r.table, r.name, r.sub = tables[i], parts[1], parts[2]
	return true
}

// chooseVerb reads the method, and reports whether it is simulated for the path.
func (r *request) chooseVerb() bool {
	switch r.http.Method {
	case http.MethodPost:
		r.verb = verbCreate
		return r.name == "" || r.resource() == "pods/eviction"
	case http.MethodGet:
		r.verb = verbGet
	case http.MethodPut:
		r.verb = verbUpdate
	case http.MethodPatch:
		r.verb = verbPatch
	case http.MethodDelete:
		r.verb = verbDelete
	default:
		return false
	}
	if r.verb == verbGet && r.name == "" {
		if r.verb = verbList; r.query.Watch {
			r.verb = verbWatch
		}
		return true
	}
	return r.name != "" && (r.sub == "" || r.sub == subStatus)
}

func (r *request) readArguments(body []byte) (err error) {
	switch {
	case r.verb == verbList || r.verb == verbWatch:
		r.filter, err = newFilter(r)
	case r.verb == verbPatch:
		r.patch = body
	case r.sub == subEviction:
		var eviction policyv1.Eviction
		if err = decode(body, &eviction); err == nil && eviction.Name != r.name {
			err = errors.New("name in URL does not match name in Eviction object")
		}
		if eviction.DeleteOptions != nil {
			r.deletion = *eviction.DeleteOptions
		}
	case r.verb == verbCreate || r.verb == verbUpdate:
		r.object = r.table.newObject()
		if err = decode(body, r.object); err == nil {
			err = r.claim(r.object)
		}
	case r.verb == verbDelete && len(body) > 0:
		err = decode(body, &r.deletion)
	}
	r.dryRun = r.dryRun || len(r.deletion.DryRun) > 0
	return err
}

func decode(body []byte, into runtime.Object) error {
	return runtime.DecodeInto(scheme.Codecs.UniversalDeserializer(), body, into)
}

// claim checks that an object is the one that the path names, and gives it its namespace.
func (r *request) claim(o object) error {
	if r.name != "" && o.GetName() != r.name {
		return fmt.Errorf("the name of the object (%s) does not match the name on the URL (%s)", o.GetName(), r.name)
	}
	if r.table.namespaced && o.GetNamespace() != "" && o.GetNamespace() != r.namespace {
		return errors.New("the namespace of the provided object does not match the namespace sent on the request")
	}
	o.SetNamespace(r.namespace)
	return nil
}

func (r *request) resource() string { return path.Join(r.table.resource, r.sub) }

// call describes the request to the cloud's faults and trace.
func (r *request) call() belaytest.Call {
	call := belaytest.Call{Action: "kube:" + string(r.verb) + " " + r.resource()}
	reads := r.verb == verbGet || r.verb == verbList || r.verb == verbWatch
	call.Writes = !reads && !r.dryRun
	switch sh := r.filter.shelf; {
	case r.name != "":
		call.Resource = key(r.namespace, r.name)
	case r.object != nil && r.object.GetName() != "":
		call.Resource = keyOf(r.object)
	case sh == named(sh.value):
		call.Resource = key(r.namespace, sh.value)
	case sh == onNode(sh.value):
		call.Resource = sh.value
	}
	return call
}

// handle answers any request but a watch.
func (c *Cluster) handle(r *request, stale time.Duration) (runtime.Object, error) {
	switch r.verb {
	case verbGet:
		return c.read(r, stale)
	case verbList:
		return c.list(r, stale)
	case verbCreate:
		if err := c.admit(r); err != nil {
			return nil, err
		}
		if r.sub == "" {
			return c.create(r.table, r.object, r.dryRun)
		}
		return c.alter(r)
	default:
		return c.alter(r)
	}
}

// alter answers a request to change an object that should exist.
func (c *Cluster) alter(r *request) (runtime.Object, error) {
	old, ok := r.table.byKey[key(r.namespace, r.name)]
	switch {
	case !ok && r.verb == verbUpdate && r.table == c.leases && r.object.GetUID() == "":
		r.object.SetResourceVersion("")
		return c.create(r.table, r.object, r.dryRun)
	case !ok && r.verb == verbUpdate && r.table == c.leases:
		return nil, uidConflict(r.table, r.name, r.object.GetUID(), "")
	case !ok:
		return nil, apierrors.NewNotFound(r.table.groupResource(), r.name)
	case r.verb == verbUpdate:
		return c.replace(r, old)
	case r.verb == verbPatch:
		return c.patch(r, old)
	case r.verb == verbDelete:
		return c.delete(r.table, old, r.deletion, r.dryRun)
	default:
		return c.evict(r, old)
	}
}
