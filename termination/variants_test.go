package termination_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/termination"
)

func TestHealthEventMayNameAnInstanceByItsARN(t *testing.T) {
	const start = "4 Feb 2026 02:00:00 GMT"
	want := mustParse(t, health("upcoming", start, someID))
	require.Len(t, want, 1)
	const arn = "arn:aws:ec2:us-east-1:123456789012:instance/" + someID
	unlisted := strings.Replace(health("upcoming", start), `[{"entityValue":""}]`, "[]", 1)
	for _, message := range []string{
		health("upcoming", start, arn),
		health("upcoming", start, " "+strings.ToUpper(arn), "arn:aws:ec2:us-east-1:123456789012:volume/vol-00000009"),
		health("upcoming", start, "arn:aws-us-gov:ec2:us-gov-west-1:123456789012:instance/"+someID),
		health("upcoming", start, "arn:aws-iso-b:ec2:us-isob-east-1::instance/"+someID),
		health("upcoming", start, "arn:aws:ec2:us-east-1b:instance/"+someID),
		strings.Replace(health("upcoming", start, "arn:aws-cn:ec2:cn-north-1:123456789012:instance/"+someID), "AWS Health", "Amazon Health", 1),
		viaSNS(health("upcoming", start, arn), 1),
		strings.Replace(unlisted, `["bad"]`, `["`+someID+`"]`, 1),
		strings.Replace(unlisted, `["bad"]`, `"`+arn+`"`, 1),
	} {
		assert.Equal(t, want, mustParse(t, message), message)
	}
}

func TestMaintenanceOfInstancesThatNamesNoneIsAnError(t *testing.T) {
	withCode := func(code string, entities ...string) string {
		return strings.Replace(health("upcoming", "", entities...), "RETIRE", code, 1)
	}
	for _, message := range []string{
		withCode("AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED"),
		withCode("AWS_EC2_PERSISTENT_INSTANCE_RETIREMENT_SCHEDULED", "UNKNOWN"),
		withCode("AWS_EC2_SYSTEM_REBOOT_MAINTENANCE_SCHEDULED", "AWS_ACCOUNT"),
		withCode("NEW", "i-abcd1111x"),
		withCode("NEW", "web|"+someID),
		withCode("NEW", "arn:aws:ssm:us-east-1:123456789012:instance/"+someID),
	} {
		_, err := termination.Parse([]byte(message))
		require.ErrorIs(t, err, belay.ErrInvalid, message)
		require.ErrorContains(t, err, "has no instance id or ARN")
	}
	assert.Empty(t, mustParse(t, withCode("AWS_EC2_DEDICATED_HOST_RETIREMENT_SCHEDULED", "h-0123456789abcdef0")))
	assert.Empty(t, mustParse(t, withCode("AWS_EC2_PLANNED_LIFECYCLE_EVENT", "ami-0123456789abcdef0")))
}

func TestMessageWithNoNoticeIsNotDeletedInSilence(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		var log bytes.Buffer
		r := w.start(nil, func(o *termination.Options) {
			o.Logger = slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))
		})
		w.Send(w.url, event("EC2 Instance Teleported", `"instance-id":"`+w.ids[0]+`"`))
		time.Sleep(time.Minute)
		r.stop()
		require.Empty(t, w.queued())
		require.Contains(t, log.String(), "step="+termination.StepIgnore)
	})
}

// aws/karpenter-provider-aws#9019
func TestCapacityReservationWarningIsASpotWarningWithItsOwnDeadline(t *testing.T) {
	for _, detailType := range []string{
		"EC2 Capacity Reservation Instance Interruption Warning",
		"EC2 Interruptible Capacity Reservation Instance Interruption Warning",
		"Capacity Reservation Instance Interruption Warning",
	} {
		for ends, left := range map[string]time.Duration{"2026-01-02T15:14:05Z": 10 * time.Minute, "": 2 * time.Minute, "soon": 2 * time.Minute} {
			message := event(detailType, fmt.Sprintf(`"instance-id":%q,"instance-action":"terminate","instance-termination-time":%q`, someID, ends))
			// AWS's guide shows this event's resources as a string.
			assert.Equal(t, []termination.Notice{{
				Kind: termination.KindSpot, InstanceID: someID, ID: "e-1", Code: "terminate", Time: issued, Deadline: issued.Add(left),
			}}, mustParse(t, strings.Replace(message, `["bad"]`, `"arn"`, 1)))
		}
	}
	assert.Empty(t, mustParse(t, event("Capacity Block Expiration Warning", `"capacity-reservation-id":"cr-1"`)))
}

func TestDestinationSaysWhetherAnInstanceMayReturn(t *testing.T) {
	for fields, want := range map[string]bool{
		`"Destination":"AutoScalingGroup","Action":"ReplaceRootVolume"`: true,
		`"Destination":" autoscalinggroup"`:                             true,
		`"Action":"ReplaceRootVolume"`:                                  true,
		`"Destination":"warmpool"`:                                      true,
		`"Destination":"EC2","Action":"ReplaceRootVolume"`:              false,
		`"Destination":"Elsewhere"`:                                     false,
	} {
		assert.Equal(t, want, mustParse(t, strings.Replace(fromHook, `"Destination":"WarmPool"`, fields, 1))[0].MayReturn(), fields)
	}
	assert.False(t, termination.Notice{Kind: termination.KindLaunch, Code: "AutoScalingGroup"}.MayReturn())
}

// aws/karpenter-provider-aws#6024
func TestQueueInAnotherFormFailsAtTheStartAndSaysWhichIsWanted(t *testing.T) {
	for queue, want := range map[string]string{
		"events": "give its URL",
		"arn:aws:sqs:us-east-1:123456789012:events":     "give its URL",
		"arn:aws-cn:sqs:cn-north-1:123456789012:events": "give its URL",
		"events.fifo": "give a standard queue",
		"https://sqs.us-east-1.amazonaws.com/123456789012/events.fifo/": "give a standard queue",
	} {
		inWorld(t, func(t *testing.T, w *world) {
			w.url = queue
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			err := w.replica(nil).Run(ctx)
			require.ErrorIs(t, err, belay.ErrInvalid, queue)
			require.ErrorContains(t, err, want)
		})
	}
}

func TestFIFOQueueIsReadIfAllowed(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		url := w.AddQueue(belaytest.Queue{Name: "events.fifo"})
		w.Interrupt(w.ids[0])
		source := termination.NewQueue(sqs.NewFromConfig(w.Config()), url, func(o *termination.QueueOptions) { o.AllowFIFO = true })
		messages, err := source.Receive(t.Context(), time.Minute)
		require.NoError(t, err)
		require.Len(t, messages, 1)
	})
}
