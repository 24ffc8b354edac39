package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/check"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/mark"
	"github.com/belay/belay/internal/observe"
)

// nodeDrain is one call's work on one node. Only one goroutine uses it at a time.
type nodeDrain struct {
	m  *Manager
	op *observe.Op
	o  settings // its UID and ProviderID are filled in by the first read

	name    string
	attempt string
	// node is the Node as last seen. It is nil before the first read, and once gone.
	node *corev1.Node
	// fresh says that node was just read, so that the next write need not read it again.
	fresh bool
	gone  bool
	// since is when our cordon was made, once it has been seen.
	since time.Time

	writes  writes
	pods    podSet
	volumes volumes
}

func nodeResource(name string) belay.Resource { return belay.Resource{Kind: belay.KindNode, ID: name} }

func (j *nodeDrain) cordonResource() belay.Resource {
	return belay.Resource{Kind: belay.KindCordon, ID: j.name}
}

// begin checks a call's input and starts reporting. The job is usable for that even on an error.
func (m *Manager) begin(ctx context.Context, name, node string, o DrainOptions) (context.Context, *nodeDrain, error) {
	j := &nodeDrain{m: m, name: check.Name(node), attempt: mark.New(opCordon, 0).Attempt}
	ctx, j.op = m.observer.Begin(ctx, name, nodeResource(j.name), o.OnEvent)
	var err error
	j.o, err = newSettings(o)
	return ctx, j, cmp.Or(m.validate(j.name), err)
}

func (m *Manager) validate(node string) error {
	switch problems := validation.IsDNS1123Subdomain(node); {
	case m.client == nil:
		return errclass.Invalid("client", "it is nil")
	case node == "":
		return errclass.Invalid("node name", "it is empty")
	case len(problems) > 0:
		return errclass.Invalid("node name", fmt.Sprintf("%.260q: %s", node, strings.Join(problems, "; ")))
	}
	return nil
}

// step runs do as a call of its own that undoes nothing, and names what a failure leaves.
func (m *Manager) step(ctx context.Context, name, node string, opts []func(*DrainOptions), do func(context.Context, *nodeDrain) (belay.Progress, error)) (_ Status, err error) {
	ctx, j, err := m.begin(ctx, name, node, check.Options(opts))
	defer j.op.End(ctx, &err)
	var progress belay.Progress
	if err == nil {
		progress, err = do(ctx, j)
	}
	status := Status{Report: j.report(), Changed: j.writes.confirmed || j.pods.removed() > 0}
	switch {
	case err == nil:
		status.Progress = progress
	case j.writes.sent:
		err = &belay.Error{Op: j.op.String(), Cause: err, Left: []belay.Leftover{j.unknownCordon()}}
	case status.Changed:
		err = &belay.Error{Op: j.op.String(), Cause: err}
	}
	return status, err
}

var errUnanswered = errors.New("a patch of the node got no clear answer")

func (j *nodeDrain) unknownCordon() belay.Leftover {
	return belay.Leftover{Resource: j.cordonResource(), State: belay.LeftUnknown, Reason: errUnanswered, Remedy: describeCommand(j.name)}
}

func (j *nodeDrain) report() Report {
	return Report{
		Node: j.name, UID: j.o.UID, ProviderID: j.o.ProviderID, NodeGone: j.gone, DryRun: j.o.DryRun,
		Pods: j.pods.report(), Blockers: j.blockers(),
	}
}
