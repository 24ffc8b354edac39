package asg_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/asg"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/test/bubble"
)

// requireTrue checks a report of decrementing terminations against the world: each
// result is right, the error names what went, and no other instance was lost.
func (w scaling) requireTrue(t *testing.T, report asg.Termination, err error) {
	t.Helper()
	survivors, named := w.survivors(), map[string]bool{}
	for _, left := range belay.Leftovers(err) {
		named[left.Resource.ID] = true
	}
	went := 0
	for _, r := range report.Results {
		gone := !slices.Contains(survivors, r.ID)
		if r.Outcome != asg.OutcomeUnknown {
			require.Equal(t, r.Outcome == asg.OutcomeTerminating, gone, r)
		}
		require.True(t, err != nil || gone, r)
		if gone {
			went++
			require.True(t, err == nil || named[r.ID], r)
		}
	}
	require.Len(t, survivors, len(w.ids)-went)
	require.Equal(t, len(survivors), w.desired())
}

func TestDecrementIsNeverRepeatedWhateverBefallsABatch(t *testing.T) {
	for name, tc := range map[string]struct {
		fault belaytest.Fault
		want  asg.Outcome // of the second batch
	}{
		"lost reply":   {belaytest.LoseReply(terminateCall), asg.OutcomeTerminating},
		"late":         {belaytest.ApplyLate(terminateCall, 20*time.Second), asg.OutcomeTerminating},
		"very late":    {belaytest.ApplyLate(terminateCall, 90*time.Second), asg.OutcomeUnknown},
		"throttled":    {belaytest.Throttle(terminateCall), asg.OutcomeTerminating},
		"server error": {belaytest.Fail(terminateCall), asg.OutcomeUnknown},
		"denied":       {belaytest.Deny(terminateCall), asg.OutcomeRefused},
		"crash":        {belaytest.CrashAfter(terminateCall), asg.OutcomeUnknown},
	} {
		t.Run(name, func(t *testing.T) {
			withScaler(t, belaytest.Group{Desired: 110, Hooks: []belaytest.Hook{{Name: "drain"}}}, func(t *testing.T, w scaling) {
				w.lag(10 * time.Second)
				w.Inject(tc.fault.Skip(1).Once())
				report, err := w.scaler.Terminate(t.Context(), "web", w.ids[7:], decrement)
				require.Equal(t, tc.want, report.Results[102].Outcome)
				require.False(t, belay.Retryable(err))
				if err == nil {
					require.Equal(t, 7, w.cached().Desired)
				}
				w.requireTrue(t, report, err)
			})
		})
	}
}

func TestTerminationWithoutDecrementIsRetriedAfterAServerError(t *testing.T) {
	withScaler(t, belaytest.Group{Desired: 2}, func(t *testing.T, w scaling) {
		w.Inject(belaytest.Fail(terminateCall).Once())
		_, err := w.scaler.Terminate(t.Context(), "web", w.ids[:1])
		require.NoError(t, err)
		require.NotContains(t, w.survivors(), w.ids[0])
		require.Equal(t, 2, w.desired())
	})
}

func TestRepeatedStepDoesNotResendADoubtfulDecrement(t *testing.T) {
	withScaler(t, belaytest.Group{Desired: 3}, func(t *testing.T, w scaling) {
		w.Inject(belaytest.ApplyLate(terminateCall, 10*time.Second).Once())
		report, err := w.scaler.StartTerminate(t.Context(), "web", w.ids[:1], decrement)
		require.Error(t, err)
		require.Equal(t, asg.OutcomeUnknown, report.Results[0].Outcome)
		_, err = w.scaler.Terminate(t.Context(), "web", w.ids[:1], decrement)
		require.NoError(t, err)
		require.Equal(t, w.ids[1:], w.survivors())
	})
}

func TestCancelledTerminationNamesWhatWent(t *testing.T) {
	withScaler(t, belaytest.Group{Desired: 250}, func(t *testing.T, w scaling) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		w.Inject(belaytest.After(terminateCall, cancel).Skip(1))
		report, err := w.scaler.Terminate(ctx, "web", w.ids, decrement)
		require.ErrorIs(t, err, context.Canceled)
		require.Equal(t, map[asg.Outcome]int{asg.OutcomeTerminating: 100, asg.OutcomeUnknown: 100, asg.OutcomeUntouched: 50}, tally(report))
		w.requireTrue(t, report, err)
	})
}

func TestPartlyAppliedBatchGivesATrueResultForEach(t *testing.T) {
	for midBatch, want := range map[bool]map[asg.Outcome]int{
		false: {asg.OutcomeTerminating: 3, asg.OutcomeRefused: 5},
		true:  {asg.OutcomeTerminating: 8}, // AWS refused none by name, so the rest are asked for again
	} {
		withScaler(t, belaytest.Group{Desired: 10}, func(t *testing.T, w scaling) {
			w.Configure(func(o *belaytest.Options) { o.BatchLimit, o.FailMidBatch, o.ReadLag = 3, midBatch, 10*time.Second })
			report, err := w.scaler.Terminate(t.Context(), "web", w.ids[2:], decrement)
			require.Equal(t, want, tally(report))
			w.requireTrue(t, report, err)
		})
	}
}

func TestBatchThatAWSRefusesWhollyIsReportedAsRefused(t *testing.T) {
	withScaler(t, belaytest.Group{Desired: 3}, func(t *testing.T, w scaling) {
		w.Inject(belaytest.Before(terminateCall, func() { w.UpdateGroup("web", func(g *belaytest.Group) { g.Min = 3 }) }))
		report, err := w.scaler.Terminate(t.Context(), "web", w.ids[:2], decrement)
		require.ErrorContains(t, err, "min size constraint")
		require.Equal(t, map[asg.Outcome]int{asg.OutcomeRefused: 2}, tally(report))
		w.requireTrue(t, report, err)
	})
}

func TestInstanceDetachedFromARejectedBatchIsNotReportedAsTerminating(t *testing.T) {
	withScaler(t, belaytest.Group{Desired: 4}, func(t *testing.T, w scaling) {
		w.Inject(belaytest.Before(terminateCall, func() { detach(t, w.Cloud, w.ids[0]) }).Once())
		report, err := w.scaler.Terminate(t.Context(), "web", w.ids[:2], decrement)
		require.NoError(t, err)
		require.Equal(t, []asg.Result{{ID: w.ids[0], Outcome: asg.OutcomeNotFound}, {ID: w.ids[1], Outcome: asg.OutcomeTerminating}}, report.Results)
		require.Equal(t, w.ids[2:], w.survivors())
		require.EqualValues(t, "running", w.Instance(w.ids[0]).State)
	})
}

// withRejectedBatch has had a step to terminate two instances rejected, as each
// later one will be until mend is called.
func withRejectedBatch(t *testing.T, test func(t *testing.T, w scaling, mend func())) {
	t.Helper()
	withScaler(t, belaytest.Group{Desired: 3}, func(t *testing.T, w scaling) {
		setMin := func(n int) func() { return func() { w.UpdateGroup("web", func(g *belaytest.Group) { g.Min = n }) } }
		mend := w.Inject(belaytest.Before(terminateCall, setMin(3)), belaytest.After(terminateCall, setMin(0)))
		report, _ := w.scaler.StartTerminate(t.Context(), "web", w.ids[:2], decrement)
		require.Equal(t, map[asg.Outcome]int{asg.OutcomeUnknown: 2}, tally(report))
		time.Sleep(time.Minute)
		test(t, w, mend)
	})
}

func TestRepeatedStepSettlesARejectedBatchAsRefused(t *testing.T) {
	withRejectedBatch(t, func(t *testing.T, w scaling, mend func()) {
		for _, dryRun := range []bool{true, false} {
			report, err := w.scaler.StartTerminate(t.Context(), "web", w.ids[:2], decrement, func(o *asg.TerminateOptions) { o.DryRun = dryRun })
			require.Equal(t, map[asg.Outcome]int{asg.OutcomeRefused: 2}, tally(report))
			require.ErrorContains(t, err, "min size constraint")
			require.False(t, belay.Retryable(err))
			require.Equal(t, w.ids, w.Group("web").Instances)
		}

		mend()
		_, err := w.scaler.StartTerminate(t.Context(), "web", w.ids[:2], decrement)
		require.NoError(t, err)
		require.Equal(t, w.ids[2:], w.survivors())
	})
}

func TestRejectedBatchDoesNotRefuseADifferentRequest(t *testing.T) {
	for instances, decrement := range map[int]bool{1: true, 2: false} {
		withRejectedBatch(t, func(t *testing.T, w scaling, mend func()) {
			mend()
			_, err := w.scaler.StartTerminate(t.Context(), "web", w.ids[:instances], func(o *asg.TerminateOptions) { o.Decrement = decrement })
			require.NoError(t, err)
			require.NotContains(t, w.survivors(), w.ids[0])
		})
	}
}

func TestRepeatedStepFinishesAPartlyAppliedBatch(t *testing.T) {
	withScaler(t, belaytest.Group{Desired: 6}, func(t *testing.T, w scaling) {
		w.Configure(func(o *belaytest.Options) { o.BatchLimit, o.FailMidBatch = 3, true })
		lenient := func(o *asg.TerminateOptions) { o.IgnoreNotFound = true }
		_, err := w.scaler.StartTerminate(t.Context(), "web", w.ids[:5], decrement, lenient)
		require.Error(t, err)
		time.Sleep(time.Minute)
		_, err = w.scaler.StartTerminate(t.Context(), "web", w.ids[:5], decrement, lenient)
		require.NoError(t, err)
		require.Equal(t, w.ids[5:], w.survivors())
	})
}

func BenchmarkTerminate500(b *testing.B) {
	for _, bench := range []struct {
		name  string
		limit int
	}{{"whole", 0}, {"partly applied", 60}} {
		b.Run(bench.name, func(b *testing.B) {
			bubble.Bench(b, func(t *testing.T) {
				w := newScaling(t, belaytest.Group{Desired: 600})
				w.Configure(func(o *belaytest.Options) { o.BatchLimit = bench.limit })
				before := len(w.Calls("*"))
				report, err := w.scaler.Terminate(t.Context(), "web", w.ids[100:], decrement)
				w.requireTrue(t, report, err)
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(float64(len(w.Calls(terminateCall))), "terminate-calls")
				b.ReportMetric(float64(len(w.Calls("*"))-before), "calls")
				b.ReportMetric(float64(tally(report)[asg.OutcomeTerminating]), "terminated")
				b.ReportMetric(float64(len(report.Results)), "right-results")
			})
		})
	}
}
