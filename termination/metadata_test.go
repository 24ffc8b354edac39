package termination_test

import (
	"context"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/termination"
)

// onInstance has the world's handlers read the metadata of its first instance.
func (w *world) onInstance(opts ...func(*termination.MetadataOptions)) string {
	w.scope = termination.Scope{AllInstances: true, Hooks: []string{"drain"}}
	w.source = func(p *belaytest.Process) termination.Source {
		return termination.NewMetadata(p.Metadata(w.ids[0]), opts...)
	}
	return w.ids[0]
}

func TestEachMetadataNoticeIsHandledOnce(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		id := w.onInstance()
		w.start(nil)
		due := time.Now().Add(72 * time.Hour)
		event := w.ScheduleMaintenance(due, id)
		w.Interrupt(w.ids[1])
		for _, announce := range []func(){func() { w.CancelMaintenance(event) }, func() { w.RecommendRebalance(id) }, func() { w.Interrupt(id) }} {
			time.Sleep(40 * time.Second)
			announce()
		}
		reclaim := time.Now().Add(2 * time.Minute)
		time.Sleep(time.Minute)

		got := w.arrived()
		require.Equal(t, []termination.Kind{termination.KindMaintenance, termination.KindMaintenance, termination.KindRebalance, termination.KindSpot}, kinds(got))
		assert.True(t, got[0].Deadline.Equal(due))
		assert.Equal(t, event, got[1].ID)
		assert.True(t, got[1].Cancelled)
		assert.True(t, got[3].Deadline.Equal(reclaim))
		assert.Equal(t, []string{id, id}, instances(w.worked()))
		assert.Empty(t, w.warned())
	})
}

func TestMetadataHoldsTheHookThatItIsToldOf(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		id := w.onInstance(func(o *termination.MetadataOptions) { o.Group, o.Hook = "web", "drain" })
		w.start(takes(90 * time.Second))
		w.ScaleIn(id)
		time.Sleep(100 * time.Second)
		assert.Equal(t, belaytest.ActionCompleted, w.action().State)
		assert.Len(t, w.worked(), 1)
	})
}

func TestFailedMetadataNoticeComesAgain(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.RecommendRebalance(w.onInstance())
		w.start(fails, func(o *termination.Options) { o.Timeout = 10 * time.Second })
		time.Sleep(50 * time.Second)
		assert.Len(t, w.arrived(), 2)
	})
}

func TestNoticesOfTwoSourcesMerge(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.start(takes(30*time.Second), func(o *termination.Options) {
			o.MoreSources = []termination.Source{termination.NewMetadata(w.Metadata(w.ids[0]))}
		})
		time.Sleep(time.Second)
		w.Interrupt(w.ids[0])
		time.Sleep(time.Minute)
		assert.Len(t, w.arrived(), 2)
		assert.Len(t, w.worked(), 1)
	})
}

func TestUnusableMetadataServiceFailsRunAtTheStart(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.onInstance(func(o *termination.MetadataOptions) { o.Hook = "drain" })
		require.ErrorIs(t, w.replica(nil).Run(t.Context()), belay.ErrInvalid)

		w.onInstance()
		w.Inject(belaytest.Deny("imds:GetMetadata"))
		require.ErrorIs(t, w.replica(nil).Run(t.Context()), belay.ErrDenied)
	})
}

// documents is a metadata service with fixed answers, which fails for any other path.
type documents map[string]string

func (d documents) GetMetadata(_ context.Context, in *imds.GetMetadataInput, _ ...func(*imds.Options)) (*imds.GetMetadataOutput, error) {
	if body, ok := d[in.Path]; ok {
		return &imds.GetMetadataOutput{Content: io.NopCloser(strings.NewReader(body))}, nil
	}
	return nil, errBroken
}

func TestTroubleWithOneDocumentHidesNoOther(t *testing.T) {
	messages, err := termination.NewMetadata(documents{
		"instance-id":                        someID + "\n",
		"spot/instance-action":               "<html>",
		"autoscaling/target-lifecycle-state": "Terminated\r\n",
		"events/maintenance/history":         `[{"EventId":"e-1","State":"completed","NotBefore":"1 Jan 2026 09:00:43 GMT"}]`,
	}).Receive(t.Context(), time.Minute)
	require.ErrorIs(t, err, errBroken)
	require.Len(t, messages, 3)
	require.ErrorIs(t, messages[0].Err, belay.ErrInvalid)
	assert.Equal(t, termination.KindTerminate, messages[1].Notices[0].Kind)
	assert.True(t, messages[2].Notices[0].Cancelled)
}
