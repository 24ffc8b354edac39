package belaytest

import (
	"cmp"
	"context"
	"crypto/md5"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
)

const (
	maxMessageSize = 1 << 20
	maxVisibility  = 12 * time.Hour
)

func sqsService() service {
	return service{
		prefix:    "sqs",
		route:     (*Cloud).routeSQS,
		denied:    func(message string) error { return generic(http.StatusForbidden, "AccessDenied", message) },
		throttled: func() error { return generic(http.StatusBadRequest, "RequestThrottled", "Request is throttled") },
		expired:   func() error { return generic(http.StatusForbidden, "ExpiredToken", tokenExpired) },
		failed: func() error {
			return generic(http.StatusInternalServerError, "InternalError", "We encountered an internal error")
		},
	}
}

func (c *Cloud) routeSQS(in shape) (route, bool) {
	name := func(url *string) string { return path.Base(aws.ToString(url)) }
	switch in := in.(type) {
	case *sqs.GetQueueUrlInput:
		return read(c, aws.ToString(in.QueueName), in, c.getQueueURL), true
	case *sqs.SendMessageInput:
		return write(c, name(in.QueueUrl), in, c.sendMessage), true
	case *sqs.ReceiveMessageInput:
		serve := func(ctx context.Context, p *Process, _ time.Duration) (shape, error) { return c.receive(ctx, p, in) }
		return route{call: Call{Resource: name(in.QueueUrl), Writes: true}, serve: serve}, true
	case *sqs.DeleteMessageInput:
		return write(c, name(in.QueueUrl), in, c.deleteMessage), true
	case *sqs.ChangeMessageVisibilityInput:
		return write(c, name(in.QueueUrl), in, c.changeVisibility), true
	case *sqs.DeleteMessageBatchInput:
		r := write(c, name(in.QueueUrl), in, c.deleteBatch)
		r.permission = "DeleteMessage"
		return r, true
	case *sqs.ChangeMessageVisibilityBatchInput:
		r := write(c, name(in.QueueUrl), in, c.changeVisibilityBatch)
		r.permission = "ChangeMessageVisibility"
		return r, true
	}
	return route{}, false
}

func invalidSQSValue(message string) error {
	return generic(http.StatusBadRequest, "InvalidParameterValue", message)
}

func (c *Cloud) namedQueue(url *string) (*queue, error) {
	q, ok := c.queueAt(aws.ToString(url))
	if !ok {
		return nil, reply(http.StatusBadRequest, &types.QueueDoesNotExist{
			Message:           aws.String("The specified queue does not exist."),
			ErrorCodeOverride: aws.String("AWS.SimpleQueueService.NonExistentQueue"),
		})
	}
	return q, nil
}

func (c *Cloud) getQueueURL(in *sqs.GetQueueUrlInput, _ time.Time) (*sqs.GetQueueUrlOutput, error) {
	url := aws.String(queueURL(aws.ToString(in.QueueName)))
	_, err := c.namedQueue(url)
	return &sqs.GetQueueUrlOutput{QueueUrl: url}, err
}

func checksum(body string) *string { return aws.String(fmt.Sprintf("%x", md5.Sum([]byte(body)))) }

func (c *Cloud) sendMessage(in *sqs.SendMessageInput) (*sqs.SendMessageOutput, error) {
	q, err := c.namedQueue(in.QueueUrl)
	if err != nil {
		return nil, err
	}
	body := aws.ToString(in.MessageBody)
	if body == "" || len(body) > maxMessageSize {
		return nil, invalidSQSValue(fmt.Sprintf("Message must be between 1 and %d bytes", maxMessageSize))
	}
	return &sqs.SendMessageOutput{MessageId: aws.String(c.send(q, body)), MD5OfMessageBody: checksum(body)}, nil
}

// receive is a long poll, so it alone waits, with the cloud unlocked.
func (c *Cloud) receive(ctx context.Context, p *Process, in *sqs.ReceiveMessageInput) (*sqs.ReceiveMessageOutput, error) {
	switch {
	case in.MaxNumberOfMessages < 0 || in.MaxNumberOfMessages > 10:
		return nil, invalidSQSValue("MaxNumberOfMessages must be between 1 and 10")
	case in.WaitTimeSeconds < 0 || in.WaitTimeSeconds > 20:
		return nil, invalidSQSValue("WaitTimeSeconds must be between 0 and 20")
	case in.VisibilityTimeout < 0 || inSeconds(in.VisibilityTimeout) > maxVisibility:
		return nil, invalidSQSValue("VisibilityTimeout must be between 0 and 43200")
	}
	wait := time.NewTimer(inSeconds(in.WaitTimeSeconds))
	defer wait.Stop()
	for {
		out, arrival, err := c.receiveNow(in)
		if err != nil || len(out.Messages) > 0 {
			return out, err
		}
		select {
		case <-arrival: // it wakes every long poll, and the stagger decides which is first
			if err := p.wait(ctx, p.stagger(Call{Action: "sqs:ReceiveMessage"})); err != nil {
				return nil, err
			}
		case <-wait.C:
			return out, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-p.crashed:
			return nil, Crashed
		}
	}
}

func inSeconds(n int32) time.Duration { return time.Duration(n) * time.Second }

func (c *Cloud) receiveNow(in *sqs.ReceiveMessageInput) (*sqs.ReceiveMessageOutput, <-chan struct{}, error) {
	c.lock()
	defer c.unlock()
	q, err := c.namedQueue(in.QueueUrl)
	if err != nil {
		return nil, nil, err
	}
	out := &sqs.ReceiveMessageOutput{}
	for _, m := range c.take(q, int(cmp.Or(in.MaxNumberOfMessages, 1)), inSeconds(in.VisibilityTimeout)) {
		attributes := map[string]string{}
		for name, value := range map[types.MessageSystemAttributeName]int64{
			types.MessageSystemAttributeNameSentTimestamp:           m.Sent.UnixMilli(),
			types.MessageSystemAttributeNameApproximateReceiveCount: int64(m.Receives),
		} {
			if asked := in.MessageSystemAttributeNames; slices.Contains(asked, name) || slices.Contains(asked, types.MessageSystemAttributeNameAll) {
				attributes[string(name)] = strconv.FormatInt(value, 10)
			}
		}
		out.Messages = append(out.Messages, types.Message{
			MessageId: aws.String(m.ID), ReceiptHandle: aws.String(m.handle()),
			Body: aws.String(m.Body), MD5OfBody: checksum(m.Body), Attributes: attributes,
		})
	}
	return out, q.arrival, nil
}

// latest returns the message whose latest delivery had this handle, or nil if the handle is stale.
func (q *queue) latest(handle *string) (*message, error) {
	id, _, ok := strings.Cut(aws.ToString(handle), "/")
	if !ok {
		return nil, reply(http.StatusBadRequest, &types.ReceiptHandleIsInvalid{Message: aws.String("The input receipt handle is invalid.")})
	}
	if m, ok := q.messages[id]; ok && m.handle() == *handle {
		return m, nil
	}
	return nil, nil
}

// remove succeeds with a stale handle too, but then deletes nothing.
func (q *queue) remove(handle *string) error {
	m, err := q.latest(handle)
	if m != nil {
		delete(q.messages, m.ID)
	}
	return err
}

func (c *Cloud) rehide(q *queue, handle *string, seconds int32) error {
	m, err := q.latest(handle)
	switch d := inSeconds(seconds); {
	case err != nil:
		return err
	case m == nil || !m.Hidden:
		return invalidSQSValue("Message does not exist or is not available for visibility timeout change.")
	case d < 0 || time.Since(m.received)+d > maxVisibility:
		return invalidSQSValue("Total VisibilityTimeout for the message is beyond the limit [43200 seconds]")
	default:
		c.hide(q, m, d)
		return nil
	}
}

func (c *Cloud) deleteMessage(in *sqs.DeleteMessageInput) (*sqs.DeleteMessageOutput, error) {
	q, err := c.namedQueue(in.QueueUrl)
	if err != nil {
		return nil, err
	}
	return &sqs.DeleteMessageOutput{}, q.remove(in.ReceiptHandle)
}

func (c *Cloud) changeVisibility(in *sqs.ChangeMessageVisibilityInput) (*sqs.ChangeMessageVisibilityOutput, error) {
	q, err := c.namedQueue(in.QueueUrl)
	if err != nil {
		return nil, err
	}
	return &sqs.ChangeMessageVisibilityOutput{}, c.rehide(q, in.ReceiptHandle, in.VisibilityTimeout)
}
