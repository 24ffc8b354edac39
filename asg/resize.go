package asg

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/request"
	"github.com/belay/belay/internal/request/awsreq"
)

// Resize is a change of a group's desired size. If From equals To, nothing was changed.
type Resize struct {
	Group string `json:"group"`
	// From is the size that was read just before the change.
	From int `json:"from"`
	To   int `json:"to"`
	// Proven is true if AWS answered our request. Without that answer, a group that
	// has the size may owe it to an autoscaler that wrote the same number.
	Proven bool `json:"proven"`
}

// String returns text such as "desired size 5 to 8".
func (r Resize) String() string { return fmt.Sprintf("desired size %d to %d", r.From, r.To) }

// resize sends r once, and reports whether it was or may have been applied.
func (c call) resize(ctx context.Context, recent *recentWrites, r *Resize) (applied bool, err error) {
	sent := time.Now()
	in := &autoscaling.SetDesiredCapacityInput{AutoScalingGroupName: &c.group, DesiredCapacity: aws.Int32(int32(r.To))}
	_, outcome, err := awsreq.Once(ctx, "autoscaling:SetDesiredCapacity", c.client.SetDesiredCapacity, in, sendOnce)
	recent.recordResize(*r, sent, outcome)
	if err == nil {
		r.Proven = true
		c.op.Emit(ctx, belay.Event{Step: StepResize, Message: r.String(), Detail: *r})
	}
	return outcome != request.NotApplied, err
}

// leftover names a resize that stays. Nothing takes one back: by then the size is
// shared with any autoscaler, and lowering it lets AWS choose what to terminate.
func (c call) leftover(r Resize) belay.Leftover {
	left := belay.Leftover{
		Resource: belay.Resource{Kind: belay.KindCapacity, ID: c.group}, Remedy: c.history(),
		State: belay.LeftKept, Reason: errors.New("the change of " + r.String() + " stays"),
	}
	if !r.Proven {
		left.State, left.Reason = belay.LeftUnknown, errors.New("the change of "+r.String()+" may have been applied")
	}
	return left
}
