package belaytest

import (
	"cmp"
	"time"
)

// Options sets how the cloud behaves. The zero value is a quick but plausible AWS.
type Options struct {
	// Seed decides every random choice of the cloud.
	Seed uint64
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

	// Clusters lists the EKS clusters that exist. Nil means that all do.
	Clusters []string
	// NodegroupCreateTime is how long a node group is CREATING. Zero means 3 minutes.
	NodegroupCreateTime time.Duration
	// NodegroupDeleteTime is how long a node group is DELETING. Zero means 2 minutes.
	NodegroupDeleteTime time.Duration
	// RefuseBusyDelete answers 409 to deleting a node group that is CREATING,
	// UPDATING or DELETING. Whether EKS does is unconfirmed.
	RefuseBusyDelete bool
	// IgnoreRequestTokens treats a repeated request token as a new request. How
	// long EKS honours one is unconfirmed.
	IgnoreRequestTokens bool
}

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
	c.gate.setLatency(o.Latency)
}
