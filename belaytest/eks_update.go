package belaytest

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"
)

type nodegroupUpdate struct {
	history[types.Update]
	request request
}

// FailUpdate makes the next update of a node group of this name fail with an error
// about the given resources. The node group goes back to ACTIVE, with its settings
// as they were. Call it again to add errors.
func (c *Cloud) FailUpdate(name string, code types.ErrorCode, message string, resourceIDs ...string) {
	c.lock()
	defer c.unlock()
	c.nodegroups.updateErrors[name] = append(c.nodegroups.updateErrors[name],
		types.ErrorDetail{ErrorCode: code, ErrorMessage: &message, ResourceIds: slices.Clone(resourceIDs)})
}

// admitUpdate finds the node group to update, and the update that the token already began, if any.
func (c *Cloud) admitUpdate(cluster, name *string, sent request) (*nodegroup, *types.Update, error) {
	n, err := c.namedNodegroup(cluster, name, time.Now())
	if err = cmp.Or(err, checkToken(sent.token)); err != nil {
		return nil, nil, err
	}
	for _, u := range n.updates {
		if repeat, err := c.repeats(sent, u.request); repeat {
			return n, describeUpdate(u.now()), err
		}
	}
	if s := n.now().Status; n.group == nil || (s != types.NodegroupStatusActive && s != types.NodegroupStatusDegraded) {
		return nil, nil, eksInUse("Nodegroup cannot be updated as it is currently not in Active State")
	}
	return n, nil, nil
}

// startUpdate keeps the node group UPDATING for d, and then calls finish with
// whether the update has succeeded. A deletion meanwhile cancels it.
func (c *Cloud) startUpdate(n *nodegroup, kind types.UpdateType, sent request, d time.Duration, finish func(ok bool)) *types.Update {
	name := *n.now().NodegroupName
	failures := c.nodegroups.updateErrors[name]
	delete(c.nodegroups.updateErrors, name)
	u := &nodegroupUpdate{request: sent}
	u.start(time.Now(), types.Update{Id: aws.String(c.newUUID()), Type: kind, Status: types.UpdateStatusInProgress, CreatedAt: aws.Time(time.Now())})
	n.updates = append(n.updates, u)
	n.settle(types.NodegroupStatusUpdating, nil)
	c.after(d, func() {
		if s := n.now(); s.deleted || s.Status != types.NodegroupStatusUpdating {
			u.update(func(s *types.Update) { s.Status = types.UpdateStatusCancelled })
			return
		}
		finish(failures == nil)
		n.settle(types.NodegroupStatusActive, nil)
		u.update(func(s *types.Update) {
			if s.Status, s.Errors = types.UpdateStatusSuccessful, failures; failures != nil {
				s.Status = types.UpdateStatusFailed
			}
		})
	})
	return describeUpdate(u.now())
}

func (c *Cloud) updateNodegroupConfig(in *eks.UpdateNodegroupConfigInput) (*eks.UpdateNodegroupConfigOutput, error) {
	sent := newRequest(in.ClientRequestToken, in)
	n, update, err := c.admitUpdate(in.ClusterName, in.NodegroupName, sent)
	if err != nil || update != nil {
		return &eks.UpdateNodegroupConfigOutput{Update: update}, err
	}
	in = deepCopy(in)
	if in.ScalingConfig == nil && in.Labels == nil && in.Taints == nil && in.UpdateConfig == nil && in.NodeRepairConfig == nil && in.WarmPoolConfig == nil {
		return nil, eksInvalid("No changes needed for the node group's configuration.")
	}
	if err := checkScaling(n.scaledBy(in.ScalingConfig)); err != nil {
		return nil, err
	}
	update = c.startUpdate(n, types.UpdateTypeConfigUpdate, sent, c.options.NodegroupUpdateTime/20, func(ok bool) {
		if ok {
			c.reconfigure(n, in)
		}
	})
	return &eks.UpdateNodegroupConfigOutput{Update: update}, nil
}

// scaledBy returns the node group's sizes with those that change sets.
func (n *nodegroup) scaledBy(change *types.NodegroupScalingConfig) *types.NodegroupScalingConfig {
	if change == nil {
		return nil
	}
	live := n.describe(time.Now()).ScalingConfig
	return &types.NodegroupScalingConfig{
		MinSize: cmp.Or(change.MinSize, live.MinSize), MaxSize: cmp.Or(change.MaxSize, live.MaxSize),
		DesiredSize: cmp.Or(change.DesiredSize, live.DesiredSize),
	}
}

func (c *Cloud) reconfigure(n *nodegroup, in *eks.UpdateNodegroupConfigInput) {
	sizes := n.scaledBy(in.ScalingConfig)
	if sizes != nil {
		c.resize(n.group, func(s *groupState) {
			s.Min, s.Max = sizeOr(sizes.MinSize, 0), sizeOr(sizes.MaxSize, 0)
			s.Desired = min(max(sizeOr(sizes.DesiredSize, 0), s.Min), s.Max)
		})
	}
	n.update(func(s *nodegroupState) {
		s.ScalingConfig, s.UpdateConfig = cmp.Or(sizes, s.ScalingConfig), cmp.Or(in.UpdateConfig, s.UpdateConfig)
		s.NodeRepairConfig, s.WarmPoolConfig = cmp.Or(in.NodeRepairConfig, s.NodeRepairConfig), cmp.Or(in.WarmPoolConfig, s.WarmPoolConfig)
		if in.Labels != nil {
			labels := map[string]string{}
			maps.Copy(labels, s.Labels)
			maps.Copy(labels, in.Labels.AddOrUpdateLabels)
			maps.DeleteFunc(labels, func(key, _ string) bool { return slices.Contains(in.Labels.RemoveLabels, key) })
			s.Labels = labels
		}
		if in.Taints != nil {
			replaced := slices.Concat(in.Taints.RemoveTaints, in.Taints.AddOrUpdateTaints)
			s.Taints = append(slices.DeleteFunc(slices.Clone(s.Taints), func(t types.Taint) bool {
				return slices.ContainsFunc(replaced, func(r types.Taint) bool { return aws.ToString(r.Key) == aws.ToString(t.Key) && r.Effect == t.Effect })
			}), in.Taints.AddOrUpdateTaints...)
		}
	})
	if c.options.FullNodegroups && (in.Labels != nil || in.Taints != nil) {
		n.group.update(func(s *groupState) { c.renewTemplate(s, n.now().Nodegroup) })
	}
}

// updateNodegroupVersion moves the group to a new launch template version with
// one instance of surge. Halfway it replaces the old instances, or only the first
// of them if the update is to fail.
func (c *Cloud) updateNodegroupVersion(in *eks.UpdateNodegroupVersionInput) (*eks.UpdateNodegroupVersionOutput, error) {
	sent := newRequest(in.ClientRequestToken, in)
	n, update, err := c.admitUpdate(in.ClusterName, in.NodegroupName, sent)
	if err != nil || update != nil {
		return &eks.UpdateNodegroupVersionOutput{Update: update}, err
	}
	in = deepCopy(in)
	if from, to := minorVersion(n.now().Version), minorVersion(in.Version); to > 0 && to < from {
		return nil, eksInvalid("Requested Nodegroup Kubernetes version " + *in.Version + " is lower than the current one")
	}
	g := n.group
	old := g.those(counts)
	if c.nodegroups.updateErrors[*in.NodegroupName] != nil {
		old = old[:min(len(old), 1)]
	}
	target := n.now().Nodegroup
	target.ReleaseVersion, target.LaunchTemplate = cmp.Or(in.ReleaseVersion, target.ReleaseVersion), cmp.Or(in.LaunchTemplate, target.LaunchTemplate)
	c.resize(g, func(s *groupState) {
		c.renewTemplate(s, target)
		s.Max, s.Desired = s.Max+1, s.Desired+1
	})
	update = c.startUpdate(n, types.UpdateTypeVersionUpdate, sent, c.options.NodegroupUpdateTime, func(ok bool) {
		if counted := g.those(counts); len(counted) > 0 {
			c.retire(g, counted[len(counted)-1])
		}
		c.resize(g, func(s *groupState) { s.Max, s.Desired = s.Max-1, max(s.Desired-1, s.Min) })
		if ok {
			n.update(func(s *nodegroupState) {
				s.Version, s.ReleaseVersion = cmp.Or(in.Version, s.Version), cmp.Or(in.ReleaseVersion, s.ReleaseVersion)
				s.LaunchTemplate = cmp.Or(in.LaunchTemplate, s.LaunchTemplate)
			})
		}
	})
	c.whileStatus(n, c.options.NodegroupUpdateTime/2, func() {
		for _, i := range old {
			if counts(i.now()) {
				c.retire(g, i)
			}
		}
		c.converge(g)
	})
	return &eks.UpdateNodegroupVersionOutput{Update: update}, nil
}

// minorVersion returns 31 for "1.31", and 0 for anything that is not a version.
func minorVersion(version *string) (minor int) {
	if _, err := fmt.Sscanf(aws.ToString(version), "1.%d", &minor); err != nil {
		return 0
	}
	return minor
}

func (c *Cloud) describeUpdate(in *eks.DescribeUpdateInput, asOf time.Time) (*eks.DescribeUpdateOutput, error) {
	if in.NodegroupName != nil {
		n, err := c.namedNodegroup(in.Name, in.NodegroupName, asOf)
		if err != nil {
			return nil, err
		}
		for _, u := range n.updates {
			if s, ok := u.at(asOf); ok && *s.Id == *in.UpdateId {
				return &eks.DescribeUpdateOutput{Update: describeUpdate(s)}, nil
			}
		}
	}
	return nil, eksNotFound("No update found for ID: " + *in.UpdateId)
}

func describeUpdate(u types.Update) *types.Update { return deepCopy(&u) }
