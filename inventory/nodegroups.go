package inventory

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"
	"golang.org/x/sync/errgroup"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/mark"
	"github.com/belay/belay/internal/poll"
	"github.com/belay/belay/internal/remedy"
	"github.com/belay/belay/internal/request/awsreq"
	"github.com/belay/belay/nodegroup"
)

// describesAtOnce bounds the calls in flight. EKS describes one node group to a call.
const describesAtOnce = 4

// opCreate names the mark that [nodegroup.ReadMark] reads.
const opCreate mark.Op = "create"

func (s reader) readNodegroups(ctx context.Context) error {
	if s.options.EKS == nil {
		return nil
	}
	var names []string
	err := poll.Pages(ctx, s.op, func(ctx context.Context, token *string) (*string, error) {
		in := &eks.ListNodegroupsInput{ClusterName: &s.scope.Cluster, NextToken: token}
		out, err := awsreq.Read(ctx, "eks:ListNodegroups", s.options.EKS.ListNodegroups, in)
		if err != nil {
			return nil, err
		}
		names = append(names, out.Nodegroups...)
		return out.NextToken, nil
	})
	if err != nil {
		return err
	}

	described := make([]*types.Nodegroup, len(names))
	calls, ctx := errgroup.WithContext(ctx)
	calls.SetLimit(describesAtOnce)
	for i, name := range names {
		calls.Go(func() error {
			return poll.Retry(ctx, s.op, func(ctx context.Context) (err error) {
				described[i], err = s.describeNodegroup(ctx, name)
				return err
			})
		})
	}
	err = calls.Wait()
	s.managed = slices.DeleteFunc(described, func(n *types.Nodegroup) bool {
		return n == nil || (s.scope.narrowed() && !slices.ContainsFunc(groupsOf(n), func(name string) bool { return s.inScope[name] }))
	})
	return err
}

// describeNodegroup returns nil for one that has gone since the listing.
func (s reader) describeNodegroup(ctx context.Context, name string) (*types.Nodegroup, error) {
	in := &eks.DescribeNodegroupInput{ClusterName: &s.scope.Cluster, NodegroupName: &name}
	out, err := awsreq.Read(ctx, "eks:DescribeNodegroup", s.options.EKS.DescribeNodegroup, in)
	switch {
	case errors.Is(err, belay.ErrNotFound):
		return nil, nil
	case err != nil:
		return nil, err
	}
	return out.Nodegroup, nil
}

func groupsOf(n *types.Nodegroup) (names []string) {
	for _, g := range cmp.Or(n.Resources, &types.NodegroupResources{}).AutoScalingGroups {
		names = append(names, aws.ToString(g.Name))
	}
	return names
}

func (s judge) judgeNodegroups() {
	for _, n := range s.managed {
		name, m := aws.ToString(n.NodegroupName), nodegroup.ReadMark(n)
		resource := belay.Resource{Kind: belay.KindNodegroup, Scope: s.scope.Cluster, ID: name}
		status := &nodegroup.StatusError{Status: n.Status, Issues: cmp.Or(n.Health, &types.NodegroupHealth{}).Issues}
		createFailed := n.Status == types.NodegroupStatusCreateFailed
		failed := createFailed || n.Status == types.NodegroupStatusDeleteFailed || n.Status == types.NodegroupStatusDegraded

		f, marked := markFinding(m, KindAbandonedNodegroup, resource, "create")
		switch {
		case n.Status == types.NodegroupStatusDeleting, m.State == belay.MarkLive:
			continue
		case marked:
			f.Evidence += "; " + status.Error()
			f.Repairable = f.Repairable && createFailed
		case failed:
			f.Kind, f.Evidence = KindFailedNodegroup, status.Error()
		default:
			continue
		}
		if f.Since.IsZero() {
			f.Since = aws.ToTime(cmp.Or(n.ModifiedAt, n.CreatedAt))
		}
		f.Remedy = s.nodegroupRemedy(n, f.Kind)
		s.add(f)
	}
}

func (s judge) nodegroupRemedy(n *types.Nodegroup, found Kind) string {
	verb := "describe-nodegroup"
	switch {
	case n.Status == types.NodegroupStatusActive && found == KindAbandonedNodegroup:
		return remedy.Command("aws", "eks", "untag-resource", "--resource-arn", aws.ToString(n.NodegroupArn), "--tag-keys", opCreate.Tag())
	case n.Status == types.NodegroupStatusCreateFailed && found != KindDoubt:
		verb = "delete-nodegroup"
	}
	return remedy.Command("aws", "eks", verb, "--cluster-name", s.scope.Cluster, "--nodegroup-name", aws.ToString(n.NodegroupName))
}

// nodegroupDoubt returns a reason to leave a group's instances to EKS, or "".
func (s judge) nodegroupDoubt(group string) string {
	for _, n := range s.managed {
		if n.Status != types.NodegroupStatusActive && n.Status != types.NodegroupStatusDegraded && slices.Contains(groupsOf(n), group) {
			return fmt.Sprintf("its node group, %s, is %s", aws.ToString(n.NodegroupName), n.Status)
		}
	}
	return ""
}
