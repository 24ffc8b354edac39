package nodegroup_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/nodegroup"
)

func startedAt(at time.Time) func(*nodegroup.CreateOptions) {
	return func(o *nodegroup.CreateOptions) { o.Started = at }
}

func (w world) mustStart(opts ...func(*nodegroup.CreateOptions)) {
	w.t.Helper()
	_, err := w.StartCreate(w.t.Context(), input(), append(opts, keyed)...)
	require.NoError(w.t, err)
}

func (w world) checkCreate(opts ...func(*nodegroup.CreateOptions)) error {
	_, err := w.CheckCreate(w.t.Context(), "prod", "gpu", append(opts, keyed)...)
	return err
}

func (w world) abortSince(started time.Time) error {
	_, err := w.AbortCreate(w.t.Context(), "prod", "gpu", keyed, startedAt(started))
	return err
}

func TestDegradedGroupEndsACreateAtOnceAndIsKept(t *testing.T) {
	issue := types.Issue{Code: types.NodegroupIssueCodeEc2LaunchTemplateNotFound, Message: aws.String("it was deleted")}
	for name, try := range map[string]func(world) error{
		"retried": func(w world) error { return w.create(keyed) },
		"checked": func(w world) error { return w.checkCreate() },
		"started": func(w world) error {
			_, err := w.StartCreate(w.t.Context(), input(), keyed)
			return err
		},
	} {
		for _, finished := range []bool{false, true} {
			t.Run(fmt.Sprint(name, finished), func(t *testing.T) {
				simulate(t, func(t *testing.T, w world) {
					if w.mustStart(); finished {
						require.NoError(t, w.create(keyed))
					}
					w.SetNodegroupStatus("prod", "gpu", types.NodegroupStatusDegraded, issue)
					began := time.Now()
					err := try(w.restarted())
					require.Less(t, time.Since(began), time.Second)
					require.ErrorContains(t, err, "DEGRADED (Ec2LaunchTemplateNotFound: it was deleted)")
					require.ErrorAs(t, err, new(*nodegroup.StatusError))
					require.False(t, belay.Retryable(err))
					require.ErrorContains(t, requireLeft(t, err, belay.LeftKept).Reason, "never rolled back")
					require.Empty(t, w.Calls(remove))
				})
			})
		}
	}
}

func TestStepsThatMayNotDescribeDeleteTheGroupThatTheyCreated(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		began := time.Now()
		w.Inject(belaytest.Deny(describe))
		w.mustStart()
		err := w.checkCreate()
		require.ErrorIs(t, err, belay.ErrDenied)
		requireLeft(t, err, belay.LeftKept)
		_, err = w.StartCreate(t.Context(), input(), keyed)
		requireLeft(t, err, belay.LeftKept)

		w.Inject(belaytest.Throttle(remove).Once())
		require.True(t, belay.Retryable(w.abortSince(began)))
		err = w.abortSince(began)
		require.ErrorIs(t, err, belay.ErrDenied)
		require.False(t, belay.Retryable(err))
		requireLeft(t, err, belay.LeftGoing)
		time.Sleep(10 * time.Minute)
		require.Empty(t, w.Nodegroups())

		w.addGPU()
		requireLeft(t, w.abortSince(began), belay.LeftUnknown)
		require.Equal(t, 1, w.accepted(remove), "its successor is spared")
	})
}

func TestAbortThatMayNotDescribeOnlyNamesAGroupThatItMayNotDelete(t *testing.T) {
	for name, c := range map[string]struct {
		arrange func(world)
		state   belay.LeftState
	}{
		"another process's": {func(w world) { w.restarted().mustStart() }, belay.LeftUnknown},
		"a stranger's":      {func(w world) { w.addGPU() }, belay.LeftUnknown},
		"to be kept":        {func(w world) { w.mustStart(keep) }, belay.LeftKept},
		"long ago":          {func(w world) { w.mustStart(); time.Sleep(2 * time.Hour) }, belay.LeftKept},
		"seen ACTIVE": {func(w world) {
			w.mustStart()
			time.Sleep(5 * time.Minute)
			require.NoError(w.t, w.checkCreate())
		}, belay.LeftUnknown},
		"finished by a blocking call": {func(w world) {
			w.mustStart()
			require.NoError(w.t, w.create(keyed))
		}, belay.LeftUnknown},
		"seen replaced": {func(w world) {
			w.mustStart()
			w.Cloud.DeleteNodegroup("prod", "gpu")
			w.addGPU()
			require.ErrorIs(w.t, w.checkCreate(), belay.ErrExists)
		}, belay.LeftUnknown},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, w world) {
				began := time.Now()
				c.arrange(w)
				w.Inject(belaytest.Deny(describe))
				err := w.abortSince(began)
				require.ErrorIs(t, err, belay.ErrDenied)
				requireLeft(t, err, c.state)
				require.Empty(t, w.Calls(remove))
			})
		})
	}
}

func TestStepsKeepTheirTimeoutWhileReadsFail(t *testing.T) {
	for _, fault := range []belaytest.Fault{belaytest.Fail(describe), belaytest.Expire("*"), belaytest.Hang(describe)} {
		simulate(t, func(t *testing.T, w world) {
			began := time.Now()
			w.mustStart()
			w.Inject(fault)
			require.True(t, belay.Retryable(w.checkCreate()))

			time.Sleep(31 * time.Minute)
			other := w.restarted()
			_, repeated := other.StartCreate(t.Context(), input(), keyed, startedAt(began))
			for _, err := range []error{w.checkCreate(), other.checkCreate(startedAt(began)), repeated} {
				require.ErrorIs(t, err, belay.ErrTimeout)
				require.ErrorContains(t, err, "last error: eks:")
				require.False(t, belay.Retryable(err))
				require.Len(t, belay.Leftovers(err), 1)
			}
			require.True(t, belay.Retryable(other.abortSince(began)))

			time.Sleep(30 * time.Minute)
			err := other.abortSince(began)
			require.False(t, belay.Retryable(err))
			requireLeft(t, err, belay.LeftUnknown)
			require.Empty(t, w.Calls(remove))
		})
	}
}
