package belaytest

import (
	"fmt"
	"maps"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

// batch is a call about some of one group's instances. It applies to all or none.
type batch struct {
	group *string
	ids   []string
	most  int // of ids
	check func(*group, Instance) error
	verb  string // for the error about the group's bounds
	delta int    // instances added to the desired size, for each id
	apply func(*group, *instance)
}

func (c *Cloud) runBatch(b batch) error {
	g, err := c.changeableGroup(b.group)
	if err != nil {
		return err
	}
	if len(b.ids) == 0 || len(b.ids) > b.most {
		return validationError(fmt.Sprintf("The number of instance ids must be between 1 and %d", b.most))
	}
	ids := slices.Compact(slices.Sorted(slices.Values(b.ids)))
	s := g.now()
	desired := s.Desired
	for _, id := range ids {
		state := Instance{ID: id}
		if i, ok := c.instances.byID[id]; ok {
			state = i.now()
		}
		if err := b.check(g, state); err != nil {
			return err
		}
		desired += b.delta * s.weight(state)
	}
	if desired < s.Min || desired > s.Max {
		return validationError(fmt.Sprintf("AutoScalingGroup %s has min-size=%d, max-size=%d, and desired-size=%d. To %s %d instance, "+
			"please update the AutoScalingGroup sizes appropriately.", s.Name, s.Min, s.Max, s.Desired, b.verb, len(ids)))
	}
	for _, id := range ids {
		b.apply(g, c.instances.byID[id])
	}
	c.resize(g, func(s *groupState) { s.Desired = desired })
	return nil
}

// memberIn returns a check that an instance is in the group, in one of the states.
func memberIn(described string, states ...types.LifecycleState) func(*group, Instance) error {
	return func(g *group, i Instance) error {
		switch {
		case i.Group != g.now().Name:
			return validationError(fmt.Sprintf("The instance %s is not part of Auto Scaling group %s.", i.ID, g.now().Name))
		case !slices.Contains(states, i.Lifecycle):
			return validationError(fmt.Sprintf("The instance %s is not in %s.", i.ID, described))
		}
		return nil
	}
}

func decrementBy(should *bool) int {
	if aws.ToBool(should) {
		return -1
	}
	return 0
}

// pass puts an instance in a passing state, and applies then after DetachTime
// unless it has moved on.
func (c *Cloud) pass(i *instance, state types.LifecycleState, then func(*Instance)) {
	c.changeInstance(i, func(s *Instance) { s.Lifecycle = state })
	c.after(c.options.DetachTime, func() {
		if i.now().Lifecycle == state {
			c.changeInstance(i, then)
			if g, ok := c.groups[i.now().Group]; ok {
				c.planRebalance(g)
			}
		}
	})
}

func enterService(i *Instance) { i.Lifecycle = types.LifecycleStateInService }

func (c *Cloud) detachInstances(in *autoscaling.DetachInstancesInput) (*autoscaling.DetachInstancesOutput, error) {
	return &autoscaling.DetachInstancesOutput{}, c.runBatch(batch{
		group: in.AutoScalingGroupName, ids: in.InstanceIds, most: 20,
		check: memberIn("InService or Standby", types.LifecycleStateInService, types.LifecycleStateStandby),
		verb:  "detach", delta: decrementBy(in.ShouldDecrementDesiredCapacity),
		apply: func(_ *group, i *instance) {
			c.pass(i, types.LifecycleStateDetaching, func(s *Instance) {
				s.Group, s.Lifecycle, s.Protected, s.Unhealthy, s.Tags = "", "", false, false, maps.Clone(s.Tags)
				delete(s.Tags, groupNameTag)
			})
		},
	})
}

func (c *Cloud) attachInstances(in *autoscaling.AttachInstancesInput) (*autoscaling.AttachInstancesOutput, error) {
	return &autoscaling.AttachInstancesOutput{}, c.runBatch(batch{
		group: in.AutoScalingGroupName, ids: in.InstanceIds, most: 20,
		check: c.checkAttach, verb: "attach", delta: 1, apply: c.attach,
	})
}

func (c *Cloud) checkAttach(g *group, i Instance) error {
	lenient := c.options.LenientAttach
	switch {
	case i.State != ec2types.InstanceStateNameRunning:
		return validationError("Instance " + i.ID + " is not in correct state. Instance(s) must be in the 'running' state.")
	case i.Group != "" && (!lenient || i.Lifecycle != types.LifecycleStateDetaching):
		return validationError("The instance " + i.ID + " is already part of AutoScalingGroup " + i.Group + ".")
	case g.now().suspends("Launch") && !lenient:
		return validationError("Instances can't be attached while the Launch process is suspended.")
	}
	return nil
}

func (c *Cloud) attach(g *group, i *instance) {
	if !slices.Contains(g.members, i) {
		g.members = append(g.members, i)
	}
	c.changeInstance(i, func(s *Instance) {
		tags := map[string]string{}
		maps.Copy(tags, s.Tags)
		maps.Copy(tags, g.now().instanceTags())
		s.Group, s.Lifecycle, s.Protected, s.Tags = g.now().Name, types.LifecycleStatePending, g.now().Protect, tags
	})
	if c.options.LenientAttach {
		c.changeInstance(i, enterService)
		return
	}
	c.pass(i, types.LifecycleStatePending, enterService)
}

func (c *Cloud) enterStandby(in *autoscaling.EnterStandbyInput) (*autoscaling.EnterStandbyOutput, error) {
	return &autoscaling.EnterStandbyOutput{}, c.runBatch(batch{
		group: in.AutoScalingGroupName, ids: in.InstanceIds, most: 20,
		check: memberIn("InService", types.LifecycleStateInService),
		verb:  "place into standby", delta: decrementBy(in.ShouldDecrementDesiredCapacity),
		apply: func(g *group, i *instance) {
			if c.options.StandbyActivities {
				c.startActivity(g, "Moving EC2 instance to Standby: "+i.now().ID).end(types.ScalingActivityStatusCodeSuccessful, "")
			}
			c.pass(i, types.LifecycleStateEnteringStandby, func(s *Instance) { s.Lifecycle = types.LifecycleStateStandby })
		},
	})
}

func (c *Cloud) exitStandby(in *autoscaling.ExitStandbyInput) (*autoscaling.ExitStandbyOutput, error) {
	return &autoscaling.ExitStandbyOutput{}, c.runBatch(batch{
		group: in.AutoScalingGroupName, ids: in.InstanceIds, most: 20,
		check: memberIn("Standby", types.LifecycleStateStandby), verb: "move out of standby", delta: 1,
		apply: func(_ *group, i *instance) { c.pass(i, types.LifecycleStatePending, enterService) },
	})
}

// setProtection refuses a pending instance, as AWS is reported to.
func (c *Cloud) setProtection(in *autoscaling.SetInstanceProtectionInput) (*autoscaling.SetInstanceProtectionOutput, error) {
	return &autoscaling.SetInstanceProtectionOutput{}, c.runBatch(batch{
		group: in.AutoScalingGroupName, ids: in.InstanceIds, most: 50,
		check: memberIn("InService or EnteringStandby or Standby",
			types.LifecycleStateInService, types.LifecycleStateEnteringStandby, types.LifecycleStateStandby),
		apply: func(_ *group, i *instance) {
			c.changeInstance(i, func(s *Instance) { s.Protected = aws.ToBool(in.ProtectedFromScaleIn) })
		},
	})
}
