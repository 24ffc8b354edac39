package drain

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/poll"
)

// Mark describes the record that belay keeps on a Node beside its cordon.
type Mark struct {
	belay.Mark
	// Since is when the cordon, its taint or its label was last added.
	Since  time.Time `json:"since,omitzero"`
	Doomed bool      `json:"doomed,omitempty"`
	// Cordoned is false if somebody has uncordoned the node and left the mark.
	Cordoned bool `json:"cordoned,omitempty"`
	// Remedy is a shell command that lifts the cordon or, if the mark is unreadable, shows it.
	Remedy string `json:"remedy,omitempty"`

	key string
}

// HasKey reports whether the cordon was made with the given [DrainOptions.Key], which is not empty.
func (m Mark) HasKey(key string) bool { return key != "" && m.key == digest(key) }

// ReadMark describes the mark that node carries. It is zero if there is none. It makes no request.
func ReadMark(node *corev1.Node) Mark {
	if node == nil {
		return Mark{}
	}
	c, err := readCordonMark(node)
	switch {
	case err != nil:
		unreadable := belay.Mark{State: belay.MarkUnreadable, Problem: err.Error()}
		return Mark{Mark: unreadable, Cordoned: node.Spec.Unschedulable, Remedy: describeCommand(node.Name)}
	case c == nil:
		return Mark{}
	}
	return Mark{
		Mark: belay.Mark{State: c.state(), Deadline: c.deadline}, Since: c.since, Doomed: c.doomed,
		Cordoned: node.Spec.Unschedulable, Remedy: liftCommand(node.Name, c.added), key: c.key,
	}
}

func (c *cordonMark) state() belay.MarkState {
	if c.doomed {
		return belay.MarkHeld
	}
	return c.mark().State()
}

// Recover lifts the cordon of an operation that died, as its own undo would
// have. It reads the Node afresh, and fails with [belay.ErrConflict] unless the
// mark is [belay.MarkAbandoned]. A Node with no mark is done, and unchanged. It retries
// for up to UndoTimeout.
func (m *Manager) Recover(ctx context.Context, node string, opts ...func(*DrainOptions)) (Status, error) {
	return m.step(ctx, "recover node", node, opts, func(ctx context.Context, j *nodeDrain) (belay.Progress, error) {
		ctx, cancel := poll.WithTimeout(ctx, j.o.UndoTimeout)
		defer cancel()
		err := poll.Retry(ctx, j.op, func(ctx context.Context) error { return j.uncordon(ctx, abandoned) })
		return belay.Progress{Done: true}, err
	})
}

func abandoned(_ *corev1.Node, c *cordonMark) error {
	if state := c.state(); state != belay.MarkAbandoned {
		return conflict(fmt.Errorf("its cordon is %s, not abandoned", state))
	}
	return nil
}

func conflict(err error) error { return errclass.Final(err, belay.ErrConflict) }

// foreign explains a mark that is somebody else's.
func foreign(c *cordonMark) error {
	switch {
	case c.doomed:
		return ErrDoomed
	case c.mark().Held():
		return errors.New("its cordon is held under another key")
	}
	return fmt.Errorf("another operation holds its cordon until %s", c.deadline.Format(time.RFC3339))
}
