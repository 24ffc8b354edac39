package asg_test

import (
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/asg"
	"github.com/belay/belay/belaytest"
)

func decrement(o *asg.TerminateOptions) { o.Decrement = true }

func tally(report asg.Termination) map[asg.Outcome]int {
	counts := map[asg.Outcome]int{}
	for _, r := range report.Results {
		counts[r.Outcome]++
	}
	return counts
}

// kubernetes/autoscaler#5411
func TestRemovingAHeldInstanceThriceDecrementsOnce(t *testing.T) {
	for _, lag := range []time.Duration{0, 30 * time.Second} {
		withScaler(t, belaytest.Group{Desired: 5, Hooks: []belaytest.Hook{{Name: "drain"}}}, func(t *testing.T, w scaling) {
			w.lag(lag)
			for _, want := range []asg.Outcome{asg.OutcomeTerminating, asg.OutcomeAlready, asg.OutcomeAlready} {
				report, err := w.scaler.Terminate(t.Context(), "web", w.ids[:1], decrement)
				require.NoError(t, err)
				require.Equal(t, want, report.Results[0].Outcome)
				require.False(t, w.cache.HasInstance(w.ids[0]))
				require.NoError(t, w.cache.Refresh(t.Context()))
			}
			time.Sleep(lag)
			_, err := w.another().Terminate(t.Context(), "web", w.ids[:1], decrement)
			require.NoError(t, err)

			require.EqualValues(t, "Terminating:Wait", w.Instance(w.ids[0]).Lifecycle)
			require.Len(t, w.Calls(terminateCall), 1)
			require.Equal(t, 4, w.desired())
			require.Equal(t, 4, w.cached().Desired)
		})
	}
}

func TestCacheCountsEachDecrementThoughReadsLag(t *testing.T) {
	withScaler(t, belaytest.Group{Min: 4, Desired: 10, Weight: 2}, func(t *testing.T, w scaling) {
		w.lag(30 * time.Second)
		for n, id := range w.ids[:3] {
			_, err := w.scaler.Terminate(t.Context(), "web", []string{id}, decrement)
			require.NoError(t, err)
			require.Equal(t, 8-2*n, w.cached().Desired)
		}
		_, err := w.scaler.Terminate(t.Context(), "web", w.ids[3:4], decrement)
		require.ErrorIs(t, err, belay.ErrInvalid)
		require.Equal(t, w.ids[3:], w.survivors())
	})
}

func TestTerminateTakesIDsAsPeopleWriteThemAndReplaces(t *testing.T) {
	withScaler(t, belaytest.Group{Min: 2, Desired: 2, Protect: true}, func(t *testing.T, w scaling) {
		id := w.ids[0]
		report, err := w.scaler.Terminate(t.Context(), "web", []string{w.Instance(id).ProviderID(), " " + strings.ToUpper(id) + "\r\n"},
			func(o *asg.TerminateOptions) { o.Wait = true })
		require.NoError(t, err)
		require.Equal(t, []asg.Result{{ID: id, Outcome: asg.OutcomeTerminating}}, report.Results)
		require.EqualValues(t, "terminated", w.Instance(id).State)
		require.Len(t, w.survivors(), 2)
	})
}

func TestOneBadInstanceRefusesTheWholeCall(t *testing.T) {
	withScaler(t, belaytest.Group{Min: 1, Desired: 4, WarmPool: 1}, func(t *testing.T, w scaling) {
		warm, standby := w.Instances()[4].ID, w.ids[3]
		foreign, loose := w.AddGroup(belaytest.Group{Name: "db", Desired: 1})[0], w.AddInstance(nil)
		_, err := autoscaling.NewFromConfig(w.Config()).EnterStandby(t.Context(), &autoscaling.EnterStandbyInput{
			AutoScalingGroupName: aws.String("web"), InstanceIds: []string{standby}, ShouldDecrementDesiredCapacity: aws.Bool(true),
		})
		require.NoError(t, err)
		for bad, want := range map[string]string{
			"fargate": `"fargate" is not the id`, foreign: foreign + " belongs to another group, db", warm: warm + " is in the group's warm pool",
			loose: loose + " is in no group", standby: standby + " is EnteringStandby", w.ids[2]: "below the minimum, 1",
		} {
			_, err := w.scaler.Terminate(t.Context(), "web", []string{w.ids[0], w.ids[1], bad}, decrement)
			require.ErrorContains(t, err, want)
			require.Empty(t, belay.Leftovers(err))
		}
		for _, process := range []string{"Launch", "Terminate"} {
			w.UpdateGroup("web", func(g *belaytest.Group) { g.Suspended = []string{process} })
			_, err = w.scaler.Terminate(t.Context(), "web", w.ids[:1])
			require.ErrorContains(t, err, process+" process is suspended")
		}
		require.Empty(t, w.Calls(terminateCall))
	})
}

func TestTerminateStepRepeatsAcrossProcesses(t *testing.T) {
	withScaler(t, belaytest.Group{Desired: 3}, func(t *testing.T, w scaling) {
		var report asg.Termination
		for !report.Done {
			time.Sleep(report.RetryAfter)
			var err error
			report, err = w.another().StartTerminate(t.Context(), "web", w.ids[:2], decrement,
				func(o *asg.TerminateOptions) { o.Wait, o.IgnoreNotFound = true, true })
			require.NoError(t, err)
		}
		require.Equal(t, map[asg.Outcome]int{asg.OutcomeNotFound: 2}, tally(report))
		require.Equal(t, w.ids[2:], w.Group("web").Instances)
		require.Equal(t, 1, w.desired())
	})
}

func TestInstanceThatLeavesJustBeforeTheCallSpoilsNothing(t *testing.T) {
	for _, midBatch := range []bool{false, true} {
		withScaler(t, belaytest.Group{Desired: 4, Suspended: []string{"AZRebalance"}}, func(t *testing.T, w scaling) {
			w.Configure(func(o *belaytest.Options) { o.TerminateTime, o.FailMidBatch = time.Millisecond, midBatch })
			w.Inject(belaytest.Before(terminateCall, func() { w.ScaleIn(w.ids[1]) }).Once())
			_, err := w.scaler.Terminate(t.Context(), "web", w.ids[:3], decrement)
			require.NoError(t, err)
			require.Equal(t, w.ids[3:], w.survivors())
		})
	}
}
