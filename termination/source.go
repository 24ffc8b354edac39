package termination

import (
	"context"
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
	// ID tells messages apart, and is the same each time that one is delivered.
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
