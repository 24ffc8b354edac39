package nodegroup

import (
	"cmp"
	"context"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/request/awsreq"
)

// updateRequest is what differs between the kinds of update.
type updateRequest struct {
	subject Update // before it has an id
	invalid error
	token   func(key string) string
	// fit settles what will be sent, given the live node group. It returns the
	// desired size, if that is in the request only to follow the minimum up.
	fit  func(live *types.Nodegroup) (added *int32, err error)
	send func(ctx context.Context, token string) (*types.Update, error)
}

func newUpdateRequest[In any](kind types.UpdateType, in *In, cluster, name, token *string) updateRequest {
	t, err := newTarget(aws.ToString(cluster), aws.ToString(name))
	if err == nil && token != nil {
		err = errclass.Invalid("ClientRequestToken", "it is chosen by belay; set UpdateOptions.Key instead")
	}
	return updateRequest{
		subject: Update{Cluster: t.cluster, Nodegroup: t.name, Type: kind}, invalid: err,
		token: func(key string) string { return updateToken(key, kind, in) },
	}
}

func (u *Updater) configRequest(in *eks.UpdateNodegroupConfigInput) updateRequest {
	if in == nil {
		return updateRequest{invalid: errclass.Invalid("input", "it is nil")}
	}
	r, sent := newUpdateRequest(types.UpdateTypeConfigUpdate, in, in.ClusterName, in.NodegroupName, in.ClientRequestToken), *in
	r.fit = func(live *types.Nodegroup) (added *int32, err error) {
		sent.ScalingConfig, err = fitSizes(in.ScalingConfig, live.ScalingConfig)
		if sent.ScalingConfig != nil && in.ScalingConfig.DesiredSize == nil {
			added = sent.ScalingConfig.DesiredSize
		}
		return added, err
	}
	r.send = func(ctx context.Context, token string) (*types.Update, error) {
		sent.ClusterName, sent.NodegroupName, sent.ClientRequestToken = &r.subject.Cluster, &r.subject.Nodegroup, &token
		out, _, err := awsreq.Once(ctx, "eks:UpdateNodegroupConfig", u.client.UpdateNodegroupConfig, &sent, sendOnce)
		if err != nil || out == nil {
			return nil, err
		}
		return out.Update, nil
	}
	return r
}

func (u *Updater) versionRequest(in *eks.UpdateNodegroupVersionInput) updateRequest {
	if in == nil {
		return updateRequest{invalid: errclass.Invalid("input", "it is nil")}
	}
	r, sent := newUpdateRequest(types.UpdateTypeVersionUpdate, in, in.ClusterName, in.NodegroupName, in.ClientRequestToken), *in
	r.fit = func(*types.Nodegroup) (*int32, error) { return nil, nil }
	r.send = func(ctx context.Context, token string) (*types.Update, error) {
		sent.ClusterName, sent.NodegroupName, sent.ClientRequestToken = &r.subject.Cluster, &r.subject.Nodegroup, &token
		out, _, err := awsreq.Once(ctx, "eks:UpdateNodegroupVersion", u.client.UpdateNodegroupVersion, &sent, sendOnce)
		if err != nil || out == nil {
			return nil, err
		}
		return out.Update, nil
	}
	return r
}

// fitSizes returns the sizes to send. It adds a desired size only to follow the
// minimum up, since sending back the live one would undo an autoscaler's change.
func fitSizes(wanted, live *types.NodegroupScalingConfig) (*types.NodegroupScalingConfig, error) {
	if wanted == nil {
		return nil, nil
	}
	sizes, live := *wanted, cmp.Or(live, &types.NodegroupScalingConfig{})
	if sizes.DesiredSize == nil && live.DesiredSize != nil && aws.ToInt32(sizes.MinSize) > *live.DesiredSize {
		sizes.DesiredSize = sizes.MinSize
	}
	least := aws.ToInt32(cmp.Or(sizes.MinSize, live.MinSize))
	most, desired := cmp.Or(sizes.MaxSize, live.MaxSize), cmp.Or(sizes.DesiredSize, live.DesiredSize)
	switch {
	case wanted.MinSize == nil && wanted.MaxSize == nil && wanted.DesiredSize == nil:
		return nil, errclass.Invalid("ScalingConfig", "it sets no size")
	case least < 0:
		return nil, errclass.Invalid("MinSize", fmt.Sprintf("%d is negative", least))
	case most == nil || desired == nil:
		// EKS did not give them, so it alone can judge.
	case *most < 1:
		return nil, errclass.Invalid("MaxSize", fmt.Sprintf("%d is below 1", *most))
	case least > *most:
		return nil, errclass.Invalid("MinSize", fmt.Sprintf("%d is above the maximum size, %d", least, *most))
	case *desired > *most && wanted.DesiredSize == nil:
		return nil, errclass.Invalid("MaxSize", fmt.Sprintf(
			"%d is below the desired size, %d; set DesiredSize too if nodes may be terminated", *most, *desired))
	case *desired > *most || *desired < least:
		return nil, errclass.Invalid("DesiredSize", fmt.Sprintf("%d is not from %d to %d", *desired, least, *most))
	}
	return &sizes, nil
}
