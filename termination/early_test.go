package termination_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/heartbeat"
	"github.com/belay/belay/termination"
)

// deregistering is the metadata service of an instance that its group has given up.
// Its action begins with the test's ScaleIn, as if load balancers had then let it go.
type deregistering struct{ termination.MetadataAPI }

func (d deregistering) GetMetadata(ctx context.Context, in *imds.GetMetadataInput, opts ...func(*imds.Options)) (*imds.GetMetadataOutput, error) {
	if out, err := (documents{"autoscaling/target-lifecycle-state": "Terminated"}).GetMetadata(ctx, in); err == nil {
		return out, nil
	}
	return d.MetadataAPI.GetMetadata(ctx, in, opts...)
}

func (w *world) onDeregisteringInstance() string {
	id := w.onInstance()
	w.source = func(p *belaytest.Process) termination.Source {
		return termination.NewMetadata(deregistering{p.Metadata(id)}, func(o *termination.MetadataOptions) { o.Group, o.Hook = "web", "drain" })
	}
	return id
}

func TestActionThatBeginsLateIsCompletedOnceItsWorkIsDone(t *testing.T) {
	for work, ends := range map[time.Duration]time.Duration{time.Minute: 5 * time.Minute, 10 * time.Minute: 15 * time.Minute, 99 * time.Minute: 104 * time.Minute} {
		inWorld(t, func(t *testing.T, w *world) {
			id, began := w.onDeregisteringInstance(), time.Now()
			w.start(takes(work))
			time.Sleep(5 * time.Minute)
			assert.Len(t, w.worked(), 1)
			w.ScaleIn(id)

			time.Sleep(work + 15*time.Second)
			assert.Equal(t, belaytest.ActionCompleted, w.action().State)
			assert.WithinRange(t, w.action().Ended, began.Add(ends), began.Add(ends+15*time.Second))
			if work < 5*time.Minute {
				assert.Len(t, w.worked(), 1)
			} else if assert.Len(t, w.worked(), 2) {
				assert.WithinDuration(t, began.Add(105*time.Minute), w.worked()[1].Deadline, 15*time.Second)
			}
			require.Len(t, w.warned(), 1)
			require.ErrorIs(t, w.warned()[0].Err, heartbeat.ErrLost)
		})
	}
}

func TestWorkThatFailedBeforeItsActionBeganEndsItAsATimeout(t *testing.T) {
	for result, want := range map[heartbeat.Result]belaytest.ActionState{heartbeat.Leave: belaytest.ActionTimedOut, heartbeat.Abandon: belaytest.ActionCompleted} {
		inWorld(t, func(t *testing.T, w *world) {
			id := w.onDeregisteringInstance()
			w.start(fails, func(o *termination.Options) { o.Timeout, o.TimeoutResult = time.Minute, result })
			time.Sleep(5 * time.Minute)
			w.ScaleIn(id)
			time.Sleep(2 * time.Minute)
			assert.Equal(t, want, w.action().State)
			assert.Equal(t, belaytest.Abandon, w.action().Result)
			assert.Len(t, w.arrived(), 1)
		})
	}
}

func TestShutdownBeforeTheActionBeginsKeepsItsNotice(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		id := w.onDeregisteringInstance()
		source := w.source(w.NewProcess())
		w.source = func(*belaytest.Process) termination.Source { return source }
		first := w.start(nil)
		time.Sleep(time.Minute)
		first.stop()
		w.ScaleIn(id)
		w.start(nil)
		time.Sleep(10 * time.Second)
		assert.Equal(t, belaytest.ActionCompleted, w.action().State)
	})
}

func TestMisspeltHookStillGetsItsWorkAndAWarning(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		id := w.onInstance(func(o *termination.MetadataOptions) { o.Group, o.Hook = "web", "drian" })
		w.scope.Hooks = []string{"drian"}
		w.start(nil)
		w.ScaleIn(id)
		time.Sleep(3 * time.Hour)
		assert.Len(t, w.worked(), 1)
		var warnings string
		for _, e := range w.warned() {
			warnings += e.Message
		}
		assert.Contains(t, warnings, "unheld until hook drian")

		beats := len(w.Calls(beat))
		time.Sleep(time.Hour)
		assert.Len(t, w.Calls(beat), beats, "it has stopped trying")
	})
}

func TestReplayOfAFinishedActionIsNeverWorkedUnheld(t *testing.T) {
	for _, token := range []bool{true, false} {
		inWorld(t, func(t *testing.T, w *world) {
			w.ScaleIn(w.ids[0])
			replay := w.queued()[0].Body
			if !token {
				replay = strings.ReplaceAll(replay, w.action().Token, "")
				w.url = w.AddQueue(belaytest.Queue{Name: "by-hand"})
				w.Send(w.url, replay)
			}
			first := w.start(nil)
			time.Sleep(5 * time.Second)
			if token { // which needs no memory
				first.stop()
				w.start(nil)
			}
			w.Send(w.url, replay)
			time.Sleep(22 * time.Second)
			assert.Equal(t, belaytest.ActionCompleted, w.action().State)
			assert.Len(t, slices.DeleteFunc(kinds(w.arrived()), func(k termination.Kind) bool { return k != termination.KindTerminate }), 1)
			assert.Empty(t, w.queued())
		})
	}
}
