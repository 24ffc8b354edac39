package belaytest

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
)

const groupNameTag = "aws:autoscaling:groupName"

// Instance is the state of one EC2 instance.
type Instance struct {
	ID       string
	Zone     string
	Launched time.Time
	Tags     map[string]string
	// State is the instance as EC2 sees it.
	State ec2types.InstanceStateName
	// Template is what it was launched from, with the version as a number.
	Template Template
	// Type is, if empty, m5.large.
	Type string
	// Image is the id of its image, if its template has one. See [Cloud.SetImage].
	Image string
	// NodeLabels and NodeTaints are what its Node registers with, under [Options.FullNodegroups].
	NodeLabels map[string]string
	NodeTaints []ekstypes.Taint

	// Group is the Auto Scaling group that lists the instance, or "".
	Group string
	// Lifecycle is its state in that group.
	Lifecycle astypes.LifecycleState
	// Unhealthy is what the group's health check says. It causes no replacement.
	Unhealthy bool
	// Protected is its scale-in protection.
	Protected bool

	// Operator is the service that manages it, if any. See [Cloud.AddManagedInstance].
	Operator string
}

// ProviderID returns the provider ID of the instance's Node.
func (i Instance) ProviderID() string { return "aws:///" + i.Zone + "/" + i.ID }

func (i Instance) clone() Instance {
	i.Tags, i.NodeLabels, i.NodeTaints = maps.Clone(i.Tags), maps.Clone(i.NodeLabels), slices.Clone(i.NodeTaints)
	return i
}

type instance struct {
	history[Instance]
	ended time.Time // when it was terminated

	activity *activity // the latest launch or termination by its group
}

type instances struct {
	byID     map[string]*instance
	ids      []string // sorted, which is the order of launch
	watchers []func(Instance)
}

// Instances returns every instance that is not terminated, oldest first.
func (c *Cloud) Instances() []Instance {
	c.lock()
	defer c.unlock()
	var all []Instance
	for _, id := range c.instances.ids {
		if i := c.instances.byID[id].now(); i.State != ec2types.InstanceStateNameTerminated {
			all = append(all, i.clone())
		}
	}
	return all
}

// Instance returns one instance, even if it is terminated.
func (c *Cloud) Instance(id string) Instance {
	c.lock()
	defer c.unlock()
	return c.mustInstance(id).now().clone()
}

// AddInstance starts a running instance outside any group, and returns its id.
func (c *Cloud) AddInstance(tags map[string]string) string {
	c.lock()
	defer c.unlock()
	return c.newInstance(time.Time{}, Instance{Tags: maps.Clone(tags), State: ec2types.InstanceStateNameRunning}).now().ID
}

// SetUnhealthy makes an instance fail its group's health check.
func (c *Cloud) SetUnhealthy(id string) {
	c.lock()
	defer c.unlock()
	c.changeInstance(c.mustInstance(id), func(i *Instance) { i.Unhealthy = true })
}

// Kill terminates an instance from outside its group, as a Spot reclaim does. No
// hook delays that, and the group replaces it.
func (c *Cloud) Kill(id string) {
	c.lock()
	defer c.unlock()
	c.kill(c.mustInstance(id))
}

// Stop stops a running instance. In a group it turns unhealthy, and is not replaced.
func (c *Cloud) Stop(id string) {
	c.lock()
	defer c.unlock()
	if i := c.mustInstance(id); i.now().State == ec2types.InstanceStateNameRunning {
		c.changeInstance(i, func(s *Instance) { s.State, s.Unhealthy = ec2types.InstanceStateNameStopped, s.Group != "" })
	}
}

// OnInstance calls watch with every instance now, and with each change from then
// on. The cloud is locked meanwhile, so watch must not use it.
func (c *Cloud) OnInstance(watch func(Instance)) {
	c.lock()
	defer c.unlock()
	c.instances.watchers = append(c.instances.watchers, watch)
	for _, id := range c.instances.ids {
		watch(c.instances.byID[id].now().clone())
	}
}

func (c *Cloud) mustInstance(id string) *instance {
	i, ok := c.instances.byID[id]
	if !ok {
		panic(fmt.Sprintf("belaytest: no instance %q", id))
	}
	return i
}

func (c *Cloud) newInstance(since time.Time, state Instance) *instance {
	n := len(c.instances.ids)
	state.ID, state.Zone, state.Launched = fmt.Sprintf("i-%017x", n+1), cmp.Or(state.Zone, zones()[n%len(zones())]), time.Now()
	i := &instance{}
	i.start(since, state)
	c.instances.byID[state.ID] = i
	c.instances.ids = append(c.instances.ids, state.ID)
	c.announce(i)
	return i
}

func (c *Cloud) changeInstance(i *instance, change func(*Instance)) {
	i.update(change)
	c.announce(i)
}

func (c *Cloud) announce(i *instance) {
	for _, watch := range c.instances.watchers {
		watch(i.now().clone())
	}
}

// kill shuts an instance down at once, and has its group replace it.
func (c *Cloud) kill(i *instance) {
	if pending(i.now()) {
		i.activity.cancelLaunch()
	}
	c.shutDown(i)
	if g, ok := c.groups[i.now().Group]; ok {
		c.react(g)
	}
}

// shutDown is the point of no return: the instance's hooks end, and it is
// terminated after TerminateTime.
func (c *Cloud) shutDown(i *instance) {
	if s := i.now().State; s == ec2types.InstanceStateNameShuttingDown || s == ec2types.InstanceStateNameTerminated {
		return
	}
	c.dropActions(i)
	c.changeInstance(i, func(s *Instance) {
		s.State = ec2types.InstanceStateNameShuttingDown
		switch s.Lifecycle {
		case "":
		case astypes.LifecycleStateTerminatingWait:
			s.Lifecycle = astypes.LifecycleStateTerminatingProceed
		default:
			s.Lifecycle = astypes.LifecycleStateTerminating
		}
	})
	c.after(c.options.TerminateTime, func() { c.terminated(i) })
}

func (c *Cloud) terminated(i *instance) {
	if i.now().State == ec2types.InstanceStateNameTerminated {
		return
	}
	i.ended = time.Now()
	i.activity.end(astypes.ScalingActivityStatusCodeSuccessful, "")
	c.changeInstance(i, func(s *Instance) {
		s.State, s.Group, s.Lifecycle = ec2types.InstanceStateNameTerminated, "", ""
	})
}
