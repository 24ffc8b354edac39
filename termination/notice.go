package termination

import (
	"cmp"
	"time"

	"github.com/belay/belay"
	"github.com/belay/belay/heartbeat"
)

// Kind is what a [Notice] announces. Later releases may add kinds.
type Kind string

// The kinds of notice, with what each keeps in [Notice.Code].
const (
	// KindTerminate is Auto Scaling giving an instance up. Code is where it goes, if
	// AWS says: "EC2" for termination, "WarmPool", or "AutoScalingGroup" when only its
	// root volume is replaced.
	KindTerminate Kind = "terminate"
	// KindLaunch is a launch hook holding a new instance. Code is where it goes, if
	// AWS says: "AutoScalingGroup" or "WarmPool".
	KindLaunch Kind = "launch"
	// KindSpot is the interruption of a Spot instance, or of one in a Capacity
	// Reservation that is reclaimed or ends. Code is "terminate", "stop" or "hibernate".
	KindSpot Kind = "spot"
	// KindRebalance says that a Spot instance is at risk. It has no code and no deadline.
	KindRebalance Kind = "rebalance"
	// KindStateChange says that an instance is already going down. Code is
	// "stopping", "stopped", "shutting-down" or "terminated".
	KindStateChange Kind = "state-change"
	// KindMaintenance is a scheduled retirement, stop or reboot. Code is AWS's own,
	// such as "instance-retirement".
	KindMaintenance Kind = "maintenance"
)

// Where a lifecycle action's instance goes.
const (
	toEC2      = "EC2"
	toWarmPool = "WarmPool"
	toGroup    = "AutoScalingGroup"
)

// Notice is one announcement about one instance, in the same form from every source.
type Notice struct {
	Kind       Kind   `json:"kind"`
	InstanceID string `json:"instanceID"`
	// ID is the same in every repeat or update of one event. It may be empty.
	ID string `json:"id,omitempty"`
	// Code says more, as each [Kind] documents.
	Code string `json:"code,omitempty"`

	// Time is when AWS issued the notice or, if it doesn't say, when it was first seen.
	Time time.Time `json:"time"`
	// Deadline is when AWS goes ahead regardless, or zero if that is not known. For
	// a lifecycle action, a [Handler] fills it in from the hook's global timeout.
	Deadline time.Time `json:"deadline,omitzero"`
	// Cancelled is true for maintenance that has been cancelled, or is over, and for
	// the notice with which package kube lifts advice that has expired.
	Cancelled bool `json:"cancelled,omitempty"`

	// Group, Hook and Token name the lifecycle action that holds the instance, if one does.
	Group string `json:"group,omitempty"`
	Hook  string `json:"hook,omitempty"`
	Token string `json:"token,omitempty"`
	// Metadata is the hook's notification metadata.
	Metadata string `json:"metadata,omitempty"`
}

// String returns text such as "spot notice for i-0123456789abcdef0, due 2026-01-02T15:04:05Z".
func (n Notice) String() string {
	s := string(n.Kind) + " notice for " + n.InstanceID
	switch {
	case n.Cancelled:
		return s + ", cancelled"
	case !n.Deadline.IsZero():
		return s + ", due " + n.Deadline.UTC().Format(time.RFC3339)
	}
	return s
}

// MayReturn reports whether the instance is only being stopped, hibernated, put in a
// warm pool or given a new root volume, and so may run again under the same id.
func (n Notice) MayReturn() bool {
	switch n.Code {
	case "stop", "hibernate", "stopping", "stopped", toWarmPool:
		return true
	case toGroup:
		return n.Kind == KindTerminate
	}
	return false
}

// Action returns the lifecycle action of a notice that has a Hook, for a caller
// that holds it without a [Handler].
func (n Notice) Action() heartbeat.Action {
	return heartbeat.Action{Group: n.Group, Hook: n.Hook, InstanceID: n.InstanceID, Token: n.Token, Started: n.Time}
}

func (n Notice) resource() belay.Resource {
	return belay.Resource{Kind: belay.KindInstance, Scope: n.Group, ID: n.InstanceID}
}

// key is the same for notices that say the same thing, however they came.
func (n Notice) key() string {
	return n.String() + " " + n.Hook + " " + cmp.Or(n.ID, n.Code)
}
