package termination

import (
	"context"
	"fmt"
	"time"
)

// maxBatch is the most messages in one call to a [Source].
const maxBatch = 10

// Source delivers messages at least once, as a queue does. Its methods are called
// concurrently. Hide and Delete get at most 10 messages, and are called again with
// all of them after an error for which [belay.Retryable] holds.
type Source interface {
	// Receive waits a while for messages, and may return none. It hides those that
	// it returns from other receivers for hide.
	Receive(ctx context.Context, hide time.Duration) ([]Message, error)
	// Hide has the messages delivered again d from now, and not before.
	Hide(ctx context.Context, messages []Message, d time.Duration) error
	// Delete has the messages never delivered again.
	Delete(ctx context.Context, messages []Message) error
}

// Message is one delivery from a [Source].
type Message struct {
	// ID tells messages apart, and is the same each time that one is delivered. If it
	// is empty, messages are told apart by their receipts and what they say.
	ID string
	// Receipt is the source's own name for this delivery.
	Receipt string
	// Sent is when the message entered the source.
	Sent time.Time
	// Notices is what the message says. It may be empty.
	Notices []Notice
	// Err is set if the message could not be understood.
	Err error
}

// identity keeps a message with no ID from passing for the redelivery of another.
func (m Message) identity() string {
	if m.ID != "" {
		return m.ID
	}
	parts := []string{m.Receipt, fmt.Sprint(m.Err)}
	for _, n := range m.Notices {
		parts = append(parts, n.key())
	}
	return fmt.Sprintf("%q", parts)
}
