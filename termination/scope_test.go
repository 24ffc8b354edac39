package termination_test

import (
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/termination"
)

// aws/aws-node-termination-handler#787
func TestAnotherClustersNoticesAreUntouched(t *testing.T) {
	for _, remove := range []bool{false, true} {
		inWorld(t, func(t *testing.T, w *world) {
			theirs := w.AddGroup(belaytest.Group{Name: "web-2", Desired: 2, Hooks: []belaytest.Hook{{Name: "drain"}}})
			w.start(nil, func(o *termination.Options) { o.DeleteForeign = remove })
			w.ScaleIn(theirs[0])
			w.RecommendRebalance(theirs[1])
			time.Sleep(2 * time.Minute)
			assert.Empty(t, w.arrived())
			assert.Empty(t, w.Calls("autoscaling:*"))
			assert.Empty(t, w.warned())
			assert.Equal(t, remove, len(w.queued()) == 0)
		})
	}
}

func TestOnlyOurOwnHooksAreCompleted(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		id := w.AddGroup(belaytest.Group{Name: "db", Desired: 1, Hooks: []belaytest.Hook{{Name: "drain"}, {Name: "backup"}}})[0]
		w.scope = termination.Scope{Groups: []string{" db\n"}, Hooks: []string{"drain "}}
		w.start(nil)
		w.ScaleIn(id)
		time.Sleep(time.Minute)
		assert.Equal(t, belaytest.ActionCompleted, w.LifecycleActions()[0].State)
		assert.Equal(t, belaytest.ActionWaiting, w.LifecycleActions()[1].State)
		assert.Zero(t, w.LifecycleActions()[1].Beats)
	})
}

func TestTagsMustAllMatchAndAreNoPatterns(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.scope = termination.Scope{Tags: map[string]string{"cluster": "prod*", "managed": ""}}
		ours := w.AddInstance(map[string]string{"cluster": "prod*", "managed": "yes"})
		for _, id := range []string{
			ours, w.ids[0],
			w.AddInstance(map[string]string{"cluster": "prod*"}),
			w.AddInstance(map[string]string{"cluster": "prod-2", "managed": "yes"}),
		} {
			w.RecommendRebalance(id)
		}
		w.start(nil)
		time.Sleep(5 * time.Second)
		assert.Equal(t, []string{ours}, instances(w.arrived()))
		assert.Len(t, w.Calls("ec2:*"), 2, "one at the start, and one for the batch")
	})
}

func TestUnknownIsNotForeign(t *testing.T) {
	for name, fault := range map[string]belaytest.Fault{"outage": belaytest.Fail("ec2:*"), "lag": belaytest.Stale("ec2:*", time.Hour)} {
		inWorld(t, func(t *testing.T, w *world) {
			w.start(nil, func(o *termination.Options) { o.DeleteForeign = true })
			mend := w.Inject(fault)
			id := w.ScaleOut("web")
			w.RecommendRebalance(id)
			w.ScaleIn(w.ids[0])
			time.Sleep(7 * time.Second)
			assert.Equal(t, belaytest.ActionCompleted, w.action().State, "a hook's notice names its group")

			time.Sleep(time.Minute)
			assert.NotContains(t, instances(w.worked()), id, name)
			mend()
			time.Sleep(time.Minute)
			assert.Contains(t, instances(w.worked()), id, name)
		})
	}
}

// aws/aws-node-termination-handler#307
func TestNoticeForAnInstanceLongGoneIsDeleted(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.start(nil)
		w.Send(w.url, eventAt(time.Now().Add(-2*time.Hour), stateEvent, `"instance-id":"`+someID+`","state":"terminated"`))
		w.Send(w.url, eventAt(time.Now().Add(-3*time.Hour), spotEvent, `"instance-id":"`+someID+`"`))
		time.Sleep(5 * time.Second)
		assert.Empty(t, w.queued())
		assert.Empty(t, w.arrived())
	})
}

func TestStateChangeIsNotDeletedOnOneReadThatLacksItsInstance(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.start(nil)
		catchUp := w.Inject(belaytest.Stale("ec2:*", time.Hour))
		id := w.ScaleOut("web")
		w.Send(w.url, eventAt(time.Now(), stateEvent, `"instance-id":"`+id+`","state":"stopping"`))
		time.Sleep(10 * time.Second)
		assert.Empty(t, w.worked())
		catchUp()
		time.Sleep(time.Minute)
		assert.Equal(t, []string{id}, instances(w.worked()))
	})
}

func TestBadInputIsRefusedByName(t *testing.T) {
	source := termination.NewQueue(sqs.NewFromConfig(belaytest.New().Config()), "url")
	all := termination.Scope{AllInstances: true}
	refused := func(field string, source termination.Source, scope termination.Scope, work termination.Func, o termination.Options) {
		_, err := termination.New(source, scope, termination.Funcs{Work: work}, nil, func(set *termination.Options) { *set = o })
		require.ErrorIs(t, err, belay.ErrInvalid, field)
		require.ErrorContains(t, err, field)
	}
	refused("source", nil, all, fails, termination.Options{})
	refused("Work", source, all, nil, termination.Options{})
	for field, scope := range map[string]termination.Scope{
		"Groups or Tags": {Hooks: []string{"drain"}},
		"AllInstances":   {AllInstances: true, Groups: []string{"web"}},
		"empty name":     {Groups: []string{" "}},
		"EKS's own":      {AllInstances: true, Hooks: []string{"Terminate-LC-Hook"}},
		"AutoScaling":    {AllInstances: true, Hooks: []string{"drain"}},
		"EC2":            {Groups: []string{"web"}},
	} {
		refused(field, source, scope, fails, termination.Options{})
	}
	for field, o := range map[string]termination.Options{
		"Concurrency": {Concurrency: -1}, "Timeout": {Timeout: -1}, "LaunchTimeout": {LaunchTimeout: -1}, "Lead": {Lead: -1},
		"Visibility": {Visibility: time.Second}, "source": {MoreSources: []termination.Source{nil}},
		"invalid TimeoutResult": {TimeoutResult: "retry"}, "LaunchTimeoutResult": {LaunchTimeoutResult: "retry"},
	} {
		refused(field, source, all, fails, o)
	}
}
