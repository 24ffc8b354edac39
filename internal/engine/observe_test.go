package engine

import (
	"strings"
	"testing"
	"time"

	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay/asg"
)

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// snapshotOf lists instances in service, each in the zone that its id begins with.
func snapshotOf(desired int, ids string, after time.Duration) *Snapshot {
	g := asg.Group{Name: "g", Desired: desired, Max: 100, Zones: []string{"a", "b", "c"}}
	for id := range strings.FieldsSeq(ids) {
		g.Instances = append(g.Instances, asg.Instance{ID: id, Zone: id[:1], State: astypes.LifecycleStateInService, Healthy: true})
	}
	return newSnapshot(g, nil, epoch.Add(after))
}

func membersOf(ids string) (members []*Member) {
	for id := range strings.FieldsSeq(ids) {
		members = append(members, &Member{Node: Node{InstanceID: id}, Units: 1, At: epoch})
	}
	return members
}

// recordOf is a batch that replaces a1 in a group of three, and has added one.
func recordOf(change func(*Batch)) *Record {
	b := &Batch{Old: membersOf("a1"), Before: []string{"a1", "b1", "c1"}, account: account{Desired: 3, Added: 1}}
	change(b)
	return &Record{Group: "g", Changed: epoch, Batch: b}
}

func TestObserveSettlesARequestOnlyOnceItShowsOrCannotAnyMore(t *testing.T) {
	raising := func(b *Batch) { b.account = account{Desired: 3, Wanted: 1, Raising: 4} }
	lowering := func(b *Batch) { b.Lowering, b.Dropping = 3, 1 }
	shrinking := func(b *Batch) { b.Old[0].Sent = changeShrink }
	for name, c := range map[string]struct {
		sent     func(*Batch)
		snapshot *Snapshot
		account  account
		pending  change
		fate     fate
	}{
		"a raise that shows":         {raising, snapshotOf(4, "a1 b1 c1", 0), account{Desired: 3, Added: 1, Unproven: true}, "", ""},
		"a raise that may yet":       {raising, snapshotOf(3, "a1 b1 c1", time.Minute), account{Desired: 3, Wanted: 1, Raising: 4}, "", ""},
		"a raise that never came":    {raising, snapshotOf(3, "a1 b1 c1", readLag), account{Desired: 3, Wanted: 1}, "", ""},
		"a lowering that shows":      {lowering, snapshotOf(3, "a1 b1 c1", 0), account{Desired: 3}, "", ""},
		"a lowering that never came": {lowering, snapshotOf(4, "a1 b1 c1", readLag), account{Desired: 3, Added: 1}, "", ""},
		"a shrink that shows":        {shrinking, snapshotOf(3, "a2 b1 c1", 0), account{Desired: 3}, "", fateTerminated},
		"a shrink that may yet":      {shrinking, snapshotOf(4, "a1 a2 b1 c1", time.Minute), account{Desired: 3, Added: 1}, changeShrink, ""},
		"a shrink that never came":   {shrinking, snapshotOf(4, "a1 a2 b1 c1", readLag), account{Desired: 3, Added: 1}, "", ""},
		"a loss":                     {func(*Batch) {}, snapshotOf(4, "a2 b1 c1", 0), account{Desired: 3, Added: 1}, "", fateLost},
	} {
		r := recordOf(c.sent)
		r.observe(c.snapshot)
		require.Equal(t, c.account, r.Batch.account, name)
		require.Equal(t, c.pending, r.Batch.Old[0].Sent, name)
		require.Equal(t, c.fate, r.Batch.Old[0].Fate, name)
	}
}

func TestOwedLeavesAnotherActorsScaleIn(t *testing.T) {
	for name, c := range map[string]struct {
		batch    func(*Batch)
		snapshot *Snapshot
		owed     int
	}{
		"nobody else":                  {func(*Batch) {}, snapshotOf(4, "a1 a2 b1 c1", 0), 1},
		"a scale-out":                  {func(*Batch) {}, snapshotOf(5, "a1 a2 b1 b2 c1", 0), 1},
		"another node scaled in":       {func(*Batch) {}, snapshotOf(3, "a1 a2 b1", 0), 1},
		"the old node scaled in":       {func(*Batch) {}, snapshotOf(3, "a2 b1 c1", 0), 1},
		"the same, once we emptied it": {func(b *Batch) { b.Old[0].Draining = true }, snapshotOf(3, "a2 b1 c1", 0), 0},
		"the replacement scaled in":    {func(b *Batch) { b.New = membersOf("a2") }, snapshotOf(3, "a1 b1 c1", 0), 0},
		"the replacement asked to go":  {func(b *Batch) { b.New = membersOf("a2"); b.New[0].Claimed = true }, snapshotOf(3, "a1 b1 c1", 0), 1},
	} {
		r := recordOf(c.batch)
		r.observe(c.snapshot)
		require.Equal(t, c.owed, r.Batch.owed(c.snapshot), name)
	}
}

func TestBalanceFindsTheOldMembersThatTheirZonesCannotSpare(t *testing.T) {
	for name, c := range map[string]struct{ listed, old, fresh, uncovered string }{
		"same zone":                 {"a1 a2 b1 c1", "a1", "a2", ""},
		"it would be empty":         {"a1 b1 b2 c1", "a1", "b2", "a1"},
		"it would be two behind":    {"a1 a2 b1 b2 b3 c1 c2", "a1", "b3", "a1"},
		"it was the fullest":        {"a1 a2 b1 b2 c1", "a1", "b2", ""},
		"the group has given it up": {"a1 a2 b1 c1 d1", "d1", "a2", ""},
		"one of two is misplaced":   {"a1 a2 a3 b1 b2 c1 c2 c3", "a1 b1", "a3 c3", "b1"},
	} {
		b := &Batch{Old: membersOf(c.old), New: membersOf(c.fresh)}
		require.Equal(t, c.uncovered, strings.Join(ids(b.balance(snapshotOf(0, c.listed, 0)).uncovered(nil)), " "), name)
	}
}
