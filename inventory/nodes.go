package inventory

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/belay/belay"
	"github.com/belay/belay/asg"
	"github.com/belay/belay/cycle"
	"github.com/belay/belay/drain"
	"github.com/belay/belay/internal/check"
	"github.com/belay/belay/internal/kubeerr"
	"github.com/belay/belay/internal/kubenode"
	"github.com/belay/belay/internal/poll"
	"github.com/belay/belay/internal/remedy"
)

const (
	nodesPerPage = 500
	// pageSeconds bounds the request for one page, as the API server does by default.
	pageSeconds = 60
	// taintToBeDeleted is Cluster Autoscaler's cordon. Its value is a Unix time.
	taintToBeDeleted = "ToBeDeletedByClusterAutoscaler"
)

// node is what a scan keeps of a Node.
type node struct {
	name, version string
	uid           types.UID
	instance      string // empty if its provider ID names none
	// unidentified is true if it names no instance and yet may run on one.
	unidentified bool
	ready        bool
	deleting     bool // and held by a finalizer
	// created is when it registered, and changed when it last became or ceased to be Ready.
	created, changed time.Time
	// cordon is what its cordon or mark amounts to, if anything.
	cordon *Finding
	guard  *cycle.Mark // nil if it has none
}

// readNodes keeps one page of whole Nodes at a time.
func (s reader) readNodes(ctx context.Context) error {
	if s.options.Kubernetes == nil {
		return nil
	}
	restart := false
	err := poll.Pages(ctx, s.op, func(ctx context.Context, token *string) (*string, error) {
		if restart {
			s.nodes, token = nil, nil
		}
		page := metav1.ListOptions{Limit: nodesPerPage, Continue: aws.ToString(token), TimeoutSeconds: aws.Int64(pageSeconds)}
		list, err := s.options.Kubernetes.CoreV1().Nodes().List(ctx, page)
		if err != nil {
			restart = restart || apierrors.IsResourceExpired(err) || apierrors.IsGone(err)
			return nil, kubeerr.Wrap("list nodes", err)
		}
		for i := range list.Items {
			s.nodes = append(s.nodes, s.newNode(&list.Items[i]))
		}
		restart = false
		return aws.String(list.Continue), nil
	})
	s.nodeOf = make(map[string]*node, len(s.nodes))
	for i, n := range s.nodes {
		s.nodeOf[n.instance] = &s.nodes[i]
	}
	return err
}

func (s reader) newNode(in *corev1.Node) node {
	n := node{name: in.Name, version: in.ResourceVersion, uid: in.UID, created: in.CreationTimestamp.Time, changed: in.CreationTimestamp.Time}
	n.instance, _ = asg.ParseProviderID(in.Spec.ProviderID)
	n.ready, n.deleting = kubenode.Ready(in), in.DeletionTimestamp != nil
	n.unidentified = n.instance == "" && !notEC2(in.Spec.ProviderID)
	for _, c := range in.Status.Conditions {
		if c.Type == corev1.NodeReady && c.LastTransitionTime.After(n.changed) {
			n.changed = c.LastTransitionTime.Time
		}
	}
	if f, ok := s.cordonOf(in); ok {
		n.cordon = &f
	}
	if m := cycle.ReadNodeMark(in); m.State != belay.MarkNone {
		n.guard = &m
	}
	return n
}

// notEC2 knows the provider IDs that are certainly not an instance of the account.
// Any other may be: k3s, for one, writes its own on EC2.
func notEC2(providerID string) bool {
	id := check.Name(providerID)
	return strings.HasPrefix(id, "eks-hybrid://") ||
		(strings.HasPrefix(id, "aws://") && (strings.Contains(id, "/fargate-") || strings.Contains(id, "/sagemaker/")))
}

func (s *scan) cordonOf(in *corev1.Node) (Finding, bool) {
	resource := belay.Resource{Kind: belay.KindCordon, ID: in.Name}
	if m := drain.ReadMark(in); m.State != belay.MarkNone {
		f, ok := markFinding(m.Mark, KindAbandonedCordon, resource, "drain")
		f.Since, f.Remedy = m.Since, m.Remedy
		if m.Doomed {
			f.Evidence, f.Remedy = "its drain left it so because its instance is to be taken away", describeNodeCommand(in.Name)
		}
		return f, ok
	}

	f := Finding{Kind: KindUnmarkedCordon, Resource: resource}
	if in.Spec.Unschedulable {
		f.Evidence, f.Remedy = "it is cordoned, and not by belay", remedy.Command("kubectl", "uncordon", in.Name)
	}
	for _, taint := range in.Spec.Taints {
		if taint.Key == corev1.TaintNodeUnschedulable && taint.TimeAdded != nil && f.Since.IsZero() {
			f.Since = taint.TimeAdded.Time
		}
		if taint.Key == taintToBeDeleted {
			f.Evidence, f.Remedy = "Cluster Autoscaler began to remove it", remedy.Command("kubectl", "taint", "node", in.Name, taintToBeDeleted+"-")
			if seconds, err := strconv.ParseInt(taint.Value, 10, 36); err == nil {
				f.Since = time.Unix(seconds, 0)
			}
		}
	}
	return f, f.Evidence != "" && (f.Since.IsZero() || s.past(f.Since, s.options.StuckAfter))
}

// judgeNodes finds the Nodes in scope that have no instance, or a cordon worth telling of.
func (s judge) judgeNodes() {
	// Until one Node is shown to be the scope's, the client may be another cluster's.
	whole := !s.scope.narrowed() && slices.ContainsFunc(s.nodes, s.covers)
	for _, n := range s.nodes {
		member, _ := s.member(n.instance)
		switch i := s.instances[n.instance]; {
		case !s.covers(n) && (!whole || i.owner == theirs):
		case s.instanceGone(n):
			s.judgeGone(n)
		case n.cordon != nil && !member.Leaving() && !i.dying():
			s.add(*n.cordon)
		}
		if whole && n.unidentified && s.past(n.created, s.options.Grace) {
			s.add(Finding{
				Kind: KindDoubt, Resource: nodeResource(n.name), Since: n.created, Remedy: describeNodeCommand(n.name),
				Evidence: "its provider ID names no instance, so no instance can be shown to lack a Node",
			})
		}
	}
}

// covers reports whether the Node's own instance places it in scope.
func (s *scan) covers(n node) bool {
	_, member := s.member(n.instance)
	i := s.instances[n.instance]
	detached := i.cycle != nil && s.inScope[i.cycle.Group] && i.owner != theirs && i.group == ""
	return member || detached || s.inScope[i.group] || s.claims(i)
}

// instanceGone reports whether EC2 calls the Node's instance terminated, or knows
// nothing of it though the Node is not new. A stopped instance is not gone.
func (s *scan) instanceGone(n node) bool {
	if i, listed := s.instances[n.instance]; listed {
		return i.state == ec2types.InstanceStateNameTerminated
	}
	_, member := s.members.Instance(n.instance)
	return n.instance != "" && !member && s.past(n.created, s.options.Grace)
}

// latelyReady reports whether EC2 does not list the instance of an unready Node, and
// it is too soon to take that to mean that the Node is dead.
func (s *scan) latelyReady(n node) bool {
	_, listed := s.instances[n.instance]
	return !listed && !s.past(n.changed, s.options.Grace)
}

func (s judge) judgeGone(n node) {
	f := Finding{
		Kind: KindNodeWithoutInstance, Resource: nodeResource(n.name), Since: n.changed, Repairable: true,
		Evidence: fmt.Sprintf("its instance, %s, is terminated", n.instance), Remedy: remedy.Command("kubectl", "delete", "node", n.name),
	}
	if _, listed := s.instances[n.instance]; !listed {
		f.Evidence = fmt.Sprintf("EC2 does not list its instance, %s", n.instance)
	}
	switch {
	case n.ready:
		f = f.doubted("it is Ready, so a kubelet may be running it from another instance, account or region", describeNodeCommand(n.name))
	case s.latelyReady(n):
		f = f.doubted("it was Ready until lately, so it may be in another account or region", describeNodeCommand(n.name))
	case n.deleting:
		f.Evidence, f.Remedy, f.Repairable = f.Evidence+", and a finalizer holds up its deletion", describeNodeCommand(n.name), false
	}
	s.add(f)
}

func nodeResource(name string) belay.Resource { return belay.Resource{Kind: belay.KindNode, ID: name} }

func describeNodeCommand(name string) string {
	return remedy.Command("kubectl", "describe", "node", name)
}
