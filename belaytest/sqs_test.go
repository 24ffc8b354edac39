package belaytest_test

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay/belaytest"
)

// queueUser is a cloud with one queue, and a client of it.
type queueUser struct {
	*belaytest.Cloud
	t      *testing.T
	client *sqs.Client
	url    string
}

func withQueue(t *testing.T, spec belaytest.Queue, test func(*testing.T, queueUser)) {
	synctest.Test(t, func(t *testing.T) {
		cloud := belaytest.New()
		spec.Name = "events"
		test(t, queueUser{cloud, t, sqs.NewFromConfig(cloud.Config()), cloud.AddQueue(spec)})
	})
}

func (q queueUser) receive(wait int32) []types.Message {
	out, err := q.client.ReceiveMessage(q.t.Context(), &sqs.ReceiveMessageInput{QueueUrl: &q.url, MaxNumberOfMessages: 10, WaitTimeSeconds: wait})
	require.NoError(q.t, err)
	return out.Messages
}

func (q queueUser) hide(m types.Message, seconds int32) error {
	_, err := q.client.ChangeMessageVisibility(q.t.Context(), &sqs.ChangeMessageVisibilityInput{
		QueueUrl: &q.url, ReceiptHandle: m.ReceiptHandle, VisibilityTimeout: seconds,
	})
	return err
}

func (q queueUser) remove(messages ...types.Message) (*sqs.DeleteMessageBatchOutput, error) {
	in := &sqs.DeleteMessageBatchInput{QueueUrl: &q.url, Entries: []types.DeleteMessageBatchRequestEntry{}}
	for i, m := range messages {
		in.Entries = append(in.Entries, types.DeleteMessageBatchRequestEntry{Id: aws.String(strconv.Itoa(i)), ReceiptHandle: m.ReceiptHandle})
	}
	return q.client.DeleteMessageBatch(q.t.Context(), in)
}

func TestLongPollEndsAtAMessageOrAtItsWait(t *testing.T) {
	withQueue(t, belaytest.Queue{}, func(t *testing.T, q queueUser) {
		start := time.Now()
		assert.Empty(t, q.receive(20))
		assert.WithinDuration(t, start.Add(20*time.Second), time.Now(), time.Second)

		start = time.Now()
		time.AfterFunc(5*time.Second, func() { q.Send(q.url, "hello") })
		assert.Equal(t, "hello", *q.receive(20)[0].Body)
		assert.WithinDuration(t, start.Add(5*time.Second), time.Now(), time.Second)
	})
}

func TestCrashedProcessTakesNoMessageFromItsLongPoll(t *testing.T) {
	withQueue(t, belaytest.Queue{}, func(t *testing.T, q queueUser) {
		p := q.NewProcess()
		time.AfterFunc(time.Second, p.Crash)
		time.AfterFunc(2*time.Second, func() { q.Send(q.url, "hello") })
		_, err := sqs.NewFromConfig(p.Config()).ReceiveMessage(t.Context(), &sqs.ReceiveMessageInput{QueueUrl: &q.url, WaitTimeSeconds: 20})
		require.ErrorIs(t, err, belaytest.Crashed)
		time.Sleep(2 * time.Second)
		assert.Zero(t, q.Messages(q.url)[0].Receives)
	})
}

func TestVisibilityCountsFromTheLastChangeAndZeroReleases(t *testing.T) {
	withQueue(t, belaytest.Queue{}, func(t *testing.T, q queueUser) {
		q.Send(q.url, "hello")
		m := q.receive(0)[0]
		time.Sleep(20 * time.Second)
		require.NoError(t, q.hide(m, 60))
		time.Sleep(55 * time.Second)
		assert.Empty(t, q.receive(0))
		require.ErrorContains(t, q.hide(m, 12*3600), "beyond the limit")
		require.NoError(t, q.hide(m, 0))
		assert.Len(t, q.receive(0), 1)
	})
}

func TestStaleHandleDeletesNothingAndHidesNothing(t *testing.T) {
	withQueue(t, belaytest.Queue{}, func(t *testing.T, q queueUser) {
		q.Send(q.url, "hello")
		stale := q.receive(0)[0]
		time.Sleep(31 * time.Second)
		fresh := q.receive(0)[0]
		assert.Equal(t, stale.MessageId, fresh.MessageId)

		require.Error(t, q.hide(stale, 60))
		out, err := q.remove(stale)
		require.NoError(t, err)
		assert.Len(t, out.Successful, 1)
		assert.Len(t, q.Messages(q.url), 1)

		_, err = q.remove(fresh)
		require.NoError(t, err)
		assert.Empty(t, q.Messages(q.url))
	})
}

func TestBatchesHoldTenAndCanPartlyFail(t *testing.T) {
	withQueue(t, belaytest.Queue{Duplicates: 1, EntryFailures: 0.5}, func(t *testing.T, q queueUser) {
		for range 6 {
			q.Send(q.url, "hello")
		}
		first, rest := q.receive(0), q.receive(0)
		require.Len(t, first, 10)
		require.Len(t, rest, 2)
		_, err := q.remove(append(rest, first...)...)
		require.ErrorAs(t, err, new(*types.TooManyEntriesInBatchRequest))

		out, err := q.remove(first...)
		require.NoError(t, err)
		assert.NotEmpty(t, out.Successful)
		assert.NotEmpty(t, out.Failed)
		assert.Len(t, q.Messages(q.url), 2+len(out.Failed))
		assert.Len(t, q.Calls("sqs:DeleteMessage"), 2)
	})
}

func TestRedrivePolicyMovesAMessageAside(t *testing.T) {
	withQueue(t, belaytest.Queue{MaxReceives: 2, Visibility: time.Second}, func(t *testing.T, q queueUser) {
		q.Send(q.url, "poison")
		assert.Len(t, q.receive(5), 1)
		assert.Len(t, q.receive(5), 1)
		assert.Empty(t, q.receive(5))
		assert.Empty(t, q.Messages(q.url))
		assert.Equal(t, "poison", q.DeadLetters(q.url)[0].Body)
	})
}

func TestQueueIsFoundByNameAndAMissingOneIsTyped(t *testing.T) {
	withQueue(t, belaytest.Queue{}, func(t *testing.T, q queueUser) {
		found, err := q.client.GetQueueUrl(t.Context(), &sqs.GetQueueUrlInput{QueueName: aws.String("events")})
		require.NoError(t, err)
		_, err = q.client.SendMessage(t.Context(), &sqs.SendMessageInput{QueueUrl: found.QueueUrl, MessageBody: aws.String("hello")})
		require.NoError(t, err)
		assert.Len(t, q.Messages(q.url), 1)

		_, err = q.client.ReceiveMessage(t.Context(), &sqs.ReceiveMessageInput{QueueUrl: aws.String(q.url + "-2")})
		require.ErrorAs(t, err, new(*types.QueueDoesNotExist))
	})
}
