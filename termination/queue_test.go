package termination_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/termination"
)

// aws/aws-node-termination-handler#619
func TestTestNotificationIsDeletedQuietly(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.start(nil)
		w.Send(w.url, testNotification)
		time.Sleep(3 * time.Second)
		assert.Empty(t, w.queued())
		assert.Empty(t, w.arrived())
		assert.Empty(t, w.warned())
	})
}

// aws/aws-node-termination-handler#360
func TestEachMessageIsDeletedOnlyAfterItsOwnHandling(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.RecommendRebalance(w.ids[0])
		w.RecommendRebalance(w.ids[1])
		w.start(func(ctx context.Context, n termination.Notice) error {
			if n.InstanceID == w.ids[0] {
				return nil
			}
			return takes(time.Hour)(ctx, n)
		})
		time.Sleep(time.Minute)
		require.Len(t, w.queued(), 1)
		assert.Contains(t, w.queued()[0].Body, w.ids[1])
	})
}

// aws/aws-node-termination-handler#1284
func TestFailedHandlerLeavesTheMessageForRedelivery(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.arrive = failsFor(80 * time.Second)
		w.start(nil, func(o *termination.Options) { o.Timeout = time.Minute })
		w.RecommendRebalance(w.ids[0])
		time.Sleep(65 * time.Second)
		assert.Len(t, w.queued(), 1)
		assert.Empty(t, w.worked())
		require.ErrorIs(t, w.warned()[0].Err, errBroken)

		time.Sleep(time.Minute)
		assert.Len(t, w.worked(), 1)
		assert.Empty(t, w.queued())
	})
}

func TestUnreadableMessagesAreReportedAndSlowNothing(t *testing.T) {
	for _, remove := range []bool{false, true} {
		inWorldWith(t, belaytest.Queue{MaxReceives: 2}, func(t *testing.T, w *world) {
			for range 30 {
				w.Send(w.url, "junk")
			}
			w.ScaleIn(w.ids[0])
			w.start(nil, func(o *termination.Options) { o.DeleteUnreadable = remove })
			time.Sleep(time.Second)
			assert.Equal(t, belaytest.ActionCompleted, w.action().State)
			require.Len(t, w.warned(), 30)
			require.ErrorIs(t, w.warned()[0].Err, belay.ErrInvalid)

			time.Sleep(70 * time.Second)
			assert.Empty(t, w.queued())
			assert.Equal(t, remove, len(w.DeadLetters(w.url)) == 0)
		})
	}
}

func TestMissingQueueOrPermissionFailsRunAtTheStart(t *testing.T) {
	for _, action := range []string{"sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:ChangeMessageVisibility", "ec2:DescribeInstances"} {
		inWorld(t, func(t *testing.T, w *world) {
			w.Inject(belaytest.Deny(action))
			start := time.Now()
			err := w.replica(nil).Run(t.Context())
			require.ErrorIs(t, err, belay.ErrDenied)
			require.ErrorContains(t, err, action)
			assert.Less(t, time.Since(start), time.Second)
		})
	}
	inWorld(t, func(t *testing.T, w *world) {
		w.url += "-typo"
		err := w.replica(nil).Run(t.Context())
		require.ErrorIs(t, err, belay.ErrNotFound)
		require.ErrorContains(t, err, "events-typo")

		w.url = " "
		require.ErrorIs(t, w.replica(nil).Run(t.Context()), belay.ErrInvalid)
	})
}

func TestLaterTroubleWithTheQueueDropsNoHold(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		r := w.start(takes(2 * time.Minute))
		w.ScaleIn(w.ids[0])
		time.Sleep(time.Second)
		require.NoError(t, r.Health())
		require.ErrorIs(t, r.Run(t.Context()), belay.ErrConflict)

		allow := w.Inject(belaytest.Deny("sqs:*"))
		time.Sleep(3 * time.Minute)
		require.ErrorIs(t, r.Health(), belay.ErrDenied)
		assert.Equal(t, belaytest.ActionCompleted, w.action().State)

		allow()
		time.Sleep(time.Minute)
		require.NoError(t, r.Health())
		assert.Empty(t, w.queued())
		r.stop()
		require.Error(t, r.Health())
	})
}

func TestBurstIsHandledThroughFaultsInBatches(t *testing.T) {
	inWorldWith(t, belaytest.Queue{Duplicates: 0.1, EntryFailures: 0.02}, func(t *testing.T, w *world) {
		ids := w.AddGroup(belaytest.Group{Name: "big", Desired: 100, Hooks: []belaytest.Hook{{Name: "drain", Timeout: 2 * time.Minute}}})
		w.scope.Groups = []string{"big"}
		w.Inject(belaytest.Throttle("*").Share(0.1), belaytest.Fail("*").Share(0.05), belaytest.LoseReply("*").Share(0.05))
		for _, id := range ids {
			w.ScaleIn(id)
		}
		w.start(takes(40 * time.Second))
		time.Sleep(5 * time.Minute)
		for _, a := range w.LifecycleActions() {
			assert.Equal(t, belaytest.ActionCompleted, a.State)
		}
		assert.ElementsMatch(t, ids, instances(w.worked()))
		assert.Empty(t, w.queued())
		assert.Less(t, len(w.Calls("sqs:DeleteMessage")), 120, "for over 300 messages")
	})
}

func TestIdleQueueCostsThreeCallsAMinute(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		for range 50 {
			w.Send(w.url, testNotification)
		}
		w.start(nil)
		time.Sleep(time.Minute)
		before := len(w.Calls("*"))
		time.Sleep(10 * time.Minute)
		assert.LessOrEqual(t, len(w.Calls("*"))-before, 30)
	})
}

func TestMessageKeepsTheTimeItWasSent(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		sent := time.Now()
		w.Send(w.url, strings.Replace(event(spotEvent, `"instance-id":"`+someID+`"`), `"time"`, `"when"`, 1))
		time.Sleep(time.Minute)
		messages, err := w.source(w.NewProcess()).Receive(t.Context(), time.Minute)
		require.NoError(t, err)
		assert.True(t, messages[0].Sent.Equal(sent))
		assert.True(t, messages[0].Notices[0].Deadline.Equal(sent.Add(2*time.Minute)))
	})
}

// hollowQueue answers with nil fields.
type hollowQueue struct{ *sqs.Client }

func (hollowQueue) ReceiveMessage(context.Context, *sqs.ReceiveMessageInput, ...func(*sqs.Options)) (*sqs.ReceiveMessageOutput, error) {
	return &sqs.ReceiveMessageOutput{Messages: []types.Message{{}}}, nil
}

func TestMessageWithNilFieldsIsUnreadable(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		messages, err := termination.NewQueue(hollowQueue{sqs.NewFromConfig(w.Config())}, w.url).Receive(t.Context(), time.Minute)
		require.NoError(t, err)
		require.ErrorIs(t, messages[0].Err, belay.ErrInvalid)
	})
}
