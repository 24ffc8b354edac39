package termination_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/termination"
)

func emptyQueue(wait time.Duration) termination.Source {
	cloud := belaytest.New()
	url := cloud.AddQueue(belaytest.Queue{Name: "notices"})
	return termination.NewQueue(sqs.NewFromConfig(cloud.Config()), url, func(o *termination.QueueOptions) { o.WaitTime = wait })
}

func emptyPoller(interval time.Duration) termination.Source {
	list := func(context.Context) ([]termination.Message, error) { return nil, nil }
	return termination.NewPoller(list, func(o *termination.PollerOptions) { o.Interval = interval })
}

func TestIdleSourceWaitsAsLongAsItIsTold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for want, source := range map[time.Duration]termination.Source{
			20 * time.Second: emptyQueue(0), 3 * time.Second: emptyQueue(3 * time.Second), time.Second: emptyQueue(time.Millisecond),
			5 * time.Second: emptyPoller(0), time.Minute: emptyPoller(time.Minute),
		} {
			var began time.Time
			for range 2 { // a poller's first look is at once
				began = time.Now()
				_, err := source.Receive(t.Context(), time.Minute)
				require.NoError(t, err)
			}
			require.WithinDuration(t, began.Add(want), time.Now(), 500*time.Millisecond)
		}
	})
}

func TestSourceRefusesBadInputByName(t *testing.T) {
	for text, source := range map[string]termination.Source{
		"WaitTime: -1s": emptyQueue(-time.Second), "WaitTime: 21s": emptyQueue(21 * time.Second),
		"Interval: -1s": emptyPoller(-time.Second), "list function": termination.NewPoller(nil),
	} {
		_, err := source.Receive(t.Context(), time.Minute)
		require.ErrorIs(t, err, belay.ErrInvalid)
		require.ErrorContains(t, err, text)
	}
}

// nameless is a source that gives its messages no IDs.
type nameless struct{ termination.Source }

func (s nameless) Receive(ctx context.Context, hide time.Duration) ([]termination.Message, error) {
	messages, err := s.Source.Receive(ctx, hide)
	for i := range messages {
		messages[i].ID = ""
	}
	return messages, err
}

func TestMessagesWithNoIDAreEachHandled(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		queue := w.source
		w.source = func(p *belaytest.Process) termination.Source { return nameless{queue(p)} }
		w.RecommendRebalance(w.ids[0])
		w.RecommendRebalance(w.ids[1])
		polled := termination.NewPoller(func(context.Context) (messages []termination.Message, _ error) {
			for _, id := range w.ids[2:] {
				messages = append(messages, termination.Message{Notices: []termination.Notice{{Kind: termination.KindRebalance, InstanceID: id}}})
			}
			return messages, nil
		})
		w.start(takes(time.Minute), func(o *termination.Options) { o.MoreSources = []termination.Source{polled} })
		time.Sleep(20 * time.Minute)
		require.ElementsMatch(t, w.ids, instances(w.worked()))
		require.Empty(t, w.queued())
	})
}
