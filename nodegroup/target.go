package nodegroup

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/awserr"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/remedy"
	"github.com/belay/belay/internal/request/awsreq"
)

var validName = regexp.MustCompile(`^[0-9A-Za-z][0-9A-Za-z_-]*$`)

// target is the node group that a call is about.
type target struct {
	cluster, name string
	// arn tells this group from others that have had its name. It is empty until known.
	arn string
}

func newTarget(cluster, name string) (target, error) {
	t := target{cluster: strings.TrimSpace(cluster), name: strings.TrimSpace(name)}
	if err := checkName("ClusterName", t.cluster, 100); err != nil {
		return t, err
	}
	return t, checkName("NodegroupName", t.name, 63)
}

func checkName(field, name string, longest int) error {
	switch {
	case name == "" || len(name) > longest:
		return errclass.Invalid(field, fmt.Sprintf("must have 1 to %d characters, not %d", longest, len(name)))
	case !validName.MatchString(name):
		return errclass.Invalid(field, fmt.Sprintf("%q must start with a letter or digit, and hold only those, - and _", name))
	}
	return nil
}

func (t target) resource() belay.Resource {
	return belay.Resource{Kind: belay.KindNodegroup, Scope: t.cluster, ID: t.name}
}

// replacedBy reports whether n is provably another group of the same name.
func (t target) replacedBy(n *types.Nodegroup) bool {
	return t.arn != "" && n.NodegroupArn != nil && *n.NodegroupArn != t.arn
}

// leftover names the group, with the command that suits its state: a group that
// is going or in doubt wants a describe, not a delete.
func (t target) leftover(state belay.LeftState, reason error) belay.Leftover {
	verb := "delete-nodegroup"
	if state == belay.LeftGoing || state == belay.LeftUnknown {
		verb = "describe-nodegroup"
	}
	args := []string{"aws", "eks", verb, "--cluster-name", t.cluster, "--nodegroup-name", t.name}
	if parsed, err := arn.Parse(t.arn); err == nil {
		args = append(args, "--region", parsed.Region)
	}
	return belay.Leftover{Resource: t.resource(), State: state, Reason: reason, Remedy: remedy.Command(args...)}
}

// describe returns the node group that has the target's name, or nil if this read shows none.
func (b base) describe(ctx context.Context, t target) (*types.Nodegroup, error) {
	in := &eks.DescribeNodegroupInput{ClusterName: &t.cluster, NodegroupName: &t.name}
	switch out, err := awsreq.Read(ctx, "eks:DescribeNodegroup", b.reads.DescribeNodegroup, in); {
	case noSuchGroup(err):
		return nil, nil
	case err != nil:
		return nil, err
	case out.Nodegroup == nil:
		return nil, errclass.Transient(errors.New("eks:DescribeNodegroup: the reply is empty"))
	default:
		return out.Nodegroup, nil
	}
}

// describeExisting is describe for a call that needs the node group to be there.
func (b base) describeExisting(ctx context.Context, t target) (*types.Nodegroup, error) {
	n, err := b.describe(ctx, t)
	if err == nil && n == nil {
		err = errclass.Final(errors.New("no such node group"), belay.ErrNotFound)
	}
	return n, err
}

// noSuchGroup tells a missing node group from a missing cluster, which may be a typing error.
func noSuchGroup(err error) bool {
	return errors.Is(err, belay.ErrNotFound) && !errors.Is(err, awserr.ErrNoCluster)
}

// readLag is how long after a create a read is allowed not to show it.
const readLag = time.Minute

// absence decides when "not found" may be believed. A read that lags gives that
// answer for a young group too.
type absence struct {
	seen  bool      // reads have caught up with the group
	since time.Time // of the first miss in a row, or zero
}

// observe takes in a read, and reports whether the group is gone: after two misses
// if reads have shown it, and otherwise only when they have had time to.
func (a *absence) observe(n *types.Nodegroup) bool {
	switch {
	case n != nil:
		*a = absence{seen: true}
	case a.since.IsZero():
		a.since = time.Now()
	default:
		return a.seen || time.Since(a.since) >= readLag
	}
	return false
}
