package engine

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/recovery"
)

// Cluster is the system that puts work on the instances. Its methods don't wait, can be repeated, and
// go by the last Read. Those about one member may be called for several at once.
type Cluster interface {
	// Read reads the members' hosts, or with all every host that there is.
	Read(ctx context.Context, members []*Member, all bool) (Hosts, error)
	// Validate refuses options that are wrong for one of the nodes. It makes no request.
	Validate([]Node) error
	// DryRun fails if the members' drains are bound to.
	DryRun(ctx context.Context, members []*Member) error

	// Guard shields a host from scale-down, and renews the roll's marks on it. Old is false for a replacement.
	Guard(ctx context.Context, m *Member, old bool) error
	// Ready returns what keeps a schedulable replacement from doing the work of its peers, or "".
	Ready(ctx context.Context, m *Member, peers []*Member) (whyNot string, err error)
	// Steer has new work prefer other hosts to a member's, or with false no longer.
	Steer(ctx context.Context, m *Member, away bool) error
	// TiedToZone reports whether some of a member's work may be unable to run in another zone.
	TiedToZone(ctx context.Context, m *Member) (bool, error)

	// Baseline counts the healthy replicas of the workloads that have one on the members.
	Baseline(ctx context.Context, members []*Member) (recovery.Baseline, error)
	// Health compares those workloads with it. Unless live is set it may go by a cache.
	Health(ctx context.Context, baseline recovery.Baseline, move Move, live bool) (recovery.Health, error)

	// Cordon stops new work from going to a host.
	Cordon(ctx context.Context, m *Member) error
	// Drain asks a cordoned host's work to leave.
	Drain(ctx context.Context, m *Member) (Drained, error)
	// MayTerminate asks the caller whether a drained old member may go.
	MayTerminate(ctx context.Context, m *Member) (bool, error)
	// Empty reports whether live reads show a host still cordoned and drained.
	Empty(ctx context.Context, m *Member) (bool, error)
	// Forget removes the host of an instance that is terminating, or that is off if the
	// member is Dead. It may take several tries.
	Forget(ctx context.Context, m *Member) (done bool, err error)

	// Uncordon and Unguard read the host afresh, and report whether it had a change
	// of the roll's to take back, even if they then fail. A host that is doomed stays cordoned.
	Uncordon(ctx context.Context, m *Member, doomed bool) (found bool, err error)
	Unguard(ctx context.Context, m *Member) (found bool, err error)

	// Remedies returns the commands for what is left on the named hosts.
	Remedies(hosts ...string) Remedies
	// ShowWork returns the command that shows one workload of a baseline.
	ShowWork(belay.Resource) string
}

// Move is the members that work is leaving, and those that were added for it. It is zero afterwards.
type Move struct{ Draining, Replacements []*Member }

// Drained is how far a host's drain has got.
type Drained struct {
	// Remaining says what is still awaited. It is empty once the host is drained.
	Remaining string
	// Stopping is true if all of that has been asked to leave, and only needs time.
	Stopping bool
}

// Remedies is the shell commands that deal with a host by hand.
type Remedies struct{ Describe, Unguard, Unsteer, Forget string }

// Host is an instance as its cluster knows it, such as a Node.
type Host struct {
	Name string
	// ProviderID pins the host, since a new instance can inherit its name.
	ProviderID string
	// Schedulable is true if it takes work, and nobody is about to remove it.
	Schedulable bool
	// Dead is true if it does not respond, so that its work can't be seen to stop.
	Dead bool
	// Claimed is true under the cordon of another operation that removes it.
	Claimed bool
	// Steered is true if the roll steers work away from it.
	Steered bool
	// Cordoned is true under the roll's own cordon, and Doomed if AWS is taking the instance.
	Cordoned, Doomed bool
	// Guarded is true under anybody's guard, and Mark is what a roll has written on it.
	Guarded bool
	Mark    Mark
}

// Hosts is one read of the cluster.
type Hosts struct {
	ByInstance map[string]Host
	// Unidentified is when the newest host appeared that names no instance.
	Unidentified time.Time
}

// ErrRefused is the class of a drain that the caller's options don't allow.
var ErrRefused = errors.New("refused")

func cordonOf(m *Member) belay.Resource {
	return belay.Resource{Kind: belay.KindCordon, ID: cmp.Or(m.Name, m.InstanceID)}
}
