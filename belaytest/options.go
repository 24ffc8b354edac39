package belaytest

import (
	"cmp"
	"time"
)

// Options sets how the cloud behaves. The zero value is a quick but plausible AWS.
type Options struct {
	// Seed decides every random choice of the cloud.
	Seed uint64
	// Repeatable makes a run in simulated time follow from Seed, so that a failure
	// replays. It seeds the pauses of the SDK's retries, by setting aws.Config.Retryer,
	// and adds up to a millisecond to each call, so that concurrent calls keep one order.
	Repeatable bool
	// Latency is how long each call takes. Zero means 50 ms: in simulated time
	// the SDK's waiters spin for ever at their deadline if calls take none.
	Latency time.Duration
	// ReadLag is how far every AWS read is behind the truth.
	ReadLag time.Duration
	// PageSize, if set, cuts every page of a listing short, as AWS may.
	PageSize int

	// LaunchTime is how long an instance is pending. Zero means 1 minute.
	LaunchTime time.Duration
	// LaunchJitter is the most that is added to each LaunchTime, at random.
	LaunchJitter time.Duration
	// TerminateTime is how long an instance takes to shut down. Zero means 30 s.
	TerminateTime time.Duration
	// DetachTime is how long an instance is Detaching or EnteringStandby. Zero means 30 s.
	DetachTime time.Duration
	// ScalingDelay is how long a group takes to notice that it has too few
	// instances or too many.
	ScalingDelay time.Duration

	// BalanceZones has a group launch into the zone where it has the fewest instances,
	// with ties broken at random, and scale in from the zone where it has the most.
	// It also runs AZRebalance: once two zones have differed by two instances for
	// LaunchTime, the group launches one and then terminates one, draining nothing.
	// Otherwise instances get their zones in turn, and the oldest goes first.
	BalanceZones bool

	// BatchLimit, if set, is the most instances that one call to Auto Scaling
	// terminates. The reply gives each of the others a failed activity. Whether a
	// batch can partly apply is unconfirmed.
	BatchLimit int
	// FailMidBatch makes such a call fail at the first instance that it can't
	// terminate, having terminated those before. Otherwise a bad id or the group's
	// minimum refuses the whole batch.
	FailMidBatch bool
	// DecrementOnce ignores a request to terminate an instance that is terminating
	// already. Otherwise it lowers the desired size again. Which AWS does is unconfirmed.
	DecrementOnce bool
	// LenientAttach puts an attached instance straight into service, even if it is
	// still Detaching or the group's launches are suspended. Otherwise those are
	// refused, and it is Pending for DetachTime. Which AWS does is unconfirmed.
	LenientAttach bool
	// StrictIDFilter fails a listing of EC2 instances whose instance-id filter has an
	// unknown id. Otherwise that id is left out. Which AWS does is unconfirmed.
	StrictIDFilter bool

	// Clusters lists the EKS clusters that exist. Nil means that all do.
	Clusters []string
	// NodegroupCreateTime is how long a node group is CREATING. Zero means 3 minutes.
	NodegroupCreateTime time.Duration
	// NodegroupDeleteTime is how long a node group is DELETING. Zero means 2 minutes.
	NodegroupDeleteTime time.Duration
	// NodegroupUpdateTime is how long a version update takes. An update of the
	// configuration takes a twentieth of it. Zero means 10 minutes.
	NodegroupUpdateTime time.Duration
	// FullNodegroups gives a node group's instances its types, labels, taints and
	// image, which is that of its launch template or else "ami-" and its release
	// version. EKS launches from its own copy of the template, and makes a new
	// version of that when the labels or taints change.
	FullNodegroups bool
	// RefuseBusyDelete answers 409 to deleting a node group that is CREATING,
	// UPDATING or DELETING. Whether EKS does is unconfirmed.
	RefuseBusyDelete bool
	// IgnoreRequestTokens treats a repeated request token as a new request. How
	// long EKS honours one is unconfirmed.
	IgnoreRequestTokens bool
	// StrictRequestTokens refuses a repeated request token whose parameters have
	// changed, and answers a repeated create even once its node group has been
	// deleted. Whether EKS does either is unconfirmed.
	StrictRequestTokens bool

	// StandbyActivities records a scaling activity for each instance that enters standby, as AWS does.
	StandbyActivities bool
	// CheckLaunchPermissions has a call that uses a launch template need the permissions
	// to launch from it: creating a node group or updating its version with a template
	// of the caller's, and updating a group that follows $Latest or $Default.
	CheckLaunchPermissions bool
}

// Strict turns on every option that makes the cloud less forgiving in a way that
// AWS documents: BalanceZones, FullNodegroups and StandbyActivities. Later releases may add to them.
func Strict(o *Options) { o.BalanceZones, o.FullNodegroups, o.StandbyActivities = true, true, true }

// Configure changes the options for what starts from now on. Seed stays as it was.
func (c *Cloud) Configure(opts ...func(*Options)) {
	c.lock()
	defer c.unlock()
	o := &c.options
	for _, apply := range opts {
		apply(o)
	}
	o.Latency = cmp.Or(o.Latency, 50*time.Millisecond)
	o.LaunchTime = cmp.Or(o.LaunchTime, time.Minute)
	o.TerminateTime = cmp.Or(o.TerminateTime, 30*time.Second)
	o.NodegroupCreateTime = cmp.Or(o.NodegroupCreateTime, 3*time.Minute)
	o.NodegroupDeleteTime = cmp.Or(o.NodegroupDeleteTime, 2*time.Minute)
	o.DetachTime = cmp.Or(o.DetachTime, 30*time.Second)
	o.NodegroupUpdateTime = cmp.Or(o.NodegroupUpdateTime, 10*time.Minute)
	c.gate.setLatency(o.Latency)
	c.gate.repeatable.Store(o.Repeatable)
}
