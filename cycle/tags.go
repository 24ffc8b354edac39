package cycle

import (
	"context"
	"errors"
	"strconv"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/awserr"
	"github.com/belay/belay/internal/mark"
)

// mark returns the cycle's mark as it should be written now.
func (j *job) mark() mark.Mark {
	m := mark.Mark{Op: opCycle, Attempt: j.Attempt}
	if j.Phase == phaseHeld {
		return m
	}
	return m.Renew(j.o.ExpireAfter)
}

// renewable reports whether a mark of ours should be written again.
func (j *job) renewable(m belay.Mark) bool {
	if j.Phase == phaseHeld {
		return m.State != belay.MarkHeld
	}
	return j.due(m.Deadline)
}

// markGroup writes or renews our marks in AWS.
func (j *job) markGroup(ctx context.Context) (belay.Progress, error) {
	if j.Phase != phaseHeld && !j.due(j.Marked) {
		return next(nil)
	}
	deadline := j.mark().Deadline
	err := j.tagGroup(ctx)
	if err == nil {
		err = j.tagInstances(ctx, filter(j.Batch.members(), func(m *member) bool { return m.Tagged && m.alive() }))
	}
	if err == nil {
		j.Marked = deadline
	}
	return next(err)
}

func (j *job) tagGroup(ctx context.Context) error {
	m := j.mark()
	if j.Max != nil {
		m = m.With(fieldMax, strconv.Itoa(j.Max.From)).With(fieldRaised, strconv.Itoa(j.Max.To))
	}
	tag := j.groupTag()
	tag.Value, tag.PropagateAtLaunch = aws.String(m.String()), aws.Bool(false)
	return change(ctx, func(ctx context.Context) error {
		_, err := j.m.groups.CreateOrUpdateTags(ctx, &autoscaling.CreateOrUpdateTagsInput{Tags: []astypes.Tag{tag}})
		err = awserr.Wrap("autoscaling:CreateOrUpdateTags", err)
		j.unmarked = j.unmarked && errors.Is(err, belay.ErrDenied)
		return err
	})
}

func (j *job) unmarkGroup(ctx context.Context) error {
	if err := j.commit(ctx); err != nil || j.unmarked {
		return err
	}
	return change(ctx, func(ctx context.Context) error {
		_, err := j.m.groups.DeleteTags(ctx, &autoscaling.DeleteTagsInput{Tags: []astypes.Tag{j.groupTag()}})
		if j.unmarked = err == nil || awserr.Says(err, "name not found"); j.unmarked {
			return nil
		}
		return awserr.Wrap("autoscaling:DeleteTags", err)
	})
}

func (j *job) groupTag() astypes.Tag {
	return astypes.Tag{ResourceType: aws.String("auto-scaling-group"), ResourceId: &j.name, Key: aws.String(opCycle.Tag())}
}

// tagInstances writes the way back on instances that are, or are about to be, detached.
func (j *job) tagInstances(ctx context.Context, members []*member) error {
	for _, protected := range []bool{false, true} {
		alike := filter(members, func(m *member) bool { return m.Protected == protected })
		if len(alike) == 0 {
			continue
		}
		stored, untagged := j.mark(), filter(alike, func(m *member) bool { return !m.Tagged })
		if protected {
			stored = stored.With(fieldProtected, "true")
		}
		for _, m := range untagged {
			m.Tagged = true
		}
		if err := j.save(ctx); err != nil {
			return err
		}
		err := change(ctx, func(ctx context.Context) error {
			_, err := j.m.instances.CreateTags(ctx, &ec2.CreateTagsInput{Resources: ids(alike), Tags: []ec2types.Tag{
				{Key: aws.String(opCycle.Tag()), Value: aws.String(stored.String())}, {Key: aws.String(GroupTag), Value: &j.name},
			}})
			return awserr.Wrap("ec2:CreateTags", err)
		})
		for _, m := range untagged {
			m.Tagged = !errors.Is(err, belay.ErrDenied)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (j *job) untagInstance(ctx context.Context, m *member) error {
	_, err := j.m.instances.DeleteTags(ctx, &ec2.DeleteTagsInput{
		Resources: []string{m.InstanceID}, Tags: []ec2types.Tag{{Key: aws.String(opCycle.Tag())}, {Key: aws.String(GroupTag)}},
	})
	if err != nil && awserr.Code(err) != "InvalidInstanceID.NotFound" {
		return awserr.Wrap("ec2:DeleteTags", err)
	}
	m.Tagged = false
	return nil
}
