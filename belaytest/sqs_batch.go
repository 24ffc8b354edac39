package belaytest

import (
	"errors"
	"net/http"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/aws/smithy-go"
)

func (c *Cloud) deleteBatch(in *sqs.DeleteMessageBatchInput) (*sqs.DeleteMessageBatchOutput, error) {
	var ids []string
	for _, e := range in.Entries {
		ids = append(ids, aws.ToString(e.Id))
	}
	out := &sqs.DeleteMessageBatchOutput{}
	done, failed, err := c.batch(in.QueueUrl, ids, func(q *queue, i int) error { return q.remove(in.Entries[i].ReceiptHandle) })
	for _, id := range done {
		out.Successful = append(out.Successful, types.DeleteMessageBatchResultEntry{Id: &id})
	}
	out.Failed = failed
	return out, err
}

func (c *Cloud) changeVisibilityBatch(in *sqs.ChangeMessageVisibilityBatchInput) (*sqs.ChangeMessageVisibilityBatchOutput, error) {
	var ids []string
	for _, e := range in.Entries {
		ids = append(ids, aws.ToString(e.Id))
	}
	out := &sqs.ChangeMessageVisibilityBatchOutput{}
	done, failed, err := c.batch(in.QueueUrl, ids, func(q *queue, i int) error {
		return c.rehide(q, in.Entries[i].ReceiptHandle, in.Entries[i].VisibilityTimeout)
	})
	for _, id := range done {
		out.Successful = append(out.Successful, types.ChangeMessageVisibilityBatchResultEntry{Id: &id})
	}
	out.Failed = failed
	return out, err
}

// batch applies each entry by itself: some can fail while the call succeeds.
func (c *Cloud) batch(url *string, ids []string, apply func(q *queue, entry int) error) (done []string, failed []types.BatchResultErrorEntry, err error) {
	q, err := c.namedQueue(url)
	switch {
	case err != nil:
		return nil, nil, err
	case len(ids) == 0:
		return nil, nil, reply(http.StatusBadRequest, &types.EmptyBatchRequest{})
	case len(ids) > 10:
		return nil, nil, reply(http.StatusBadRequest, &types.TooManyEntriesInBatchRequest{})
	case len(slices.Compact(slices.Sorted(slices.Values(ids)))) < len(ids):
		return nil, nil, reply(http.StatusBadRequest, &types.BatchEntryIdsNotDistinct{})
	}
	for i, id := range ids {
		var refusal smithy.APIError
		switch {
		case c.chance(q.EntryFailures):
			failed = append(failed, types.BatchResultErrorEntry{Id: &id, Code: aws.String("InternalError")})
		case errors.As(apply(q, i), &refusal):
			failed = append(failed, types.BatchResultErrorEntry{
				Id: &id, Code: aws.String(refusal.ErrorCode()), Message: aws.String(refusal.ErrorMessage()), SenderFault: true,
			})
		default:
			done = append(done, id)
		}
	}
	return done, failed, nil
}
