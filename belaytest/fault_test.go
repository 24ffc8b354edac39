package belaytest_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/smithy-go"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
)

const setDesired = "autoscaling:SetDesiredCapacity"

func resize(ctx context.Context, cfg aws.Config, desired int32) error {
	_, err := autoscaling.NewFromConfig(cfg).SetDesiredCapacity(ctx,
		&autoscaling.SetDesiredCapacityInput{AutoScalingGroupName: aws.String("web"), DesiredCapacity: &desired})
	return err
}

func emptyWeb(opts ...func(*belaytest.Options)) *belaytest.Cloud {
	cloud := belaytest.New(opts...)
	cloud.AddGroup(belaytest.Group{Name: "web"})
	return cloud
}

func TestEachFaultFailsACallAsAWSWouldAndTheSDKRetries(t *testing.T) {
	for says, c := range map[string]struct {
		fault             belaytest.Fault
		attempts, desired int
	}{
		"AccessDenied":              {belaytest.Deny(setDesired), 1, 0},
		"not authorized":            {belaytest.AllowOnly("autoscaling:Describe*"), 1, 0},
		"Rate exceeded":             {belaytest.Throttle("autoscaling:*"), 3, 0},
		"StatusCode: 500":           {belaytest.Fail("*"), 3, 0},
		"connection reset":          {belaytest.LoseReply(setDesired), 3, 1},
		"crashed":                   {belaytest.CrashAfter(setDesired), 1, 1},
		"ExpiredToken":              {belaytest.Expire("*"), 1, 0},
		"ScalingActivityInProgress": {belaytest.Busy("*"), 1, 0},
		"canceled":                  {belaytest.Hang(setDesired), 1, 0},
		"deadline":                  {belaytest.Delay(setDesired, time.Hour), 1, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			cloud := emptyWeb()
			cloud.Inject(c.fault)
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			require.ErrorContains(t, resize(ctx, cloud.Config(), 1), says)
			require.Len(t, cloud.Calls("*"), c.attempts, says)
			require.Equal(t, c.desired, cloud.Group("web").Desired, says)
			require.Equal(t, c.desired == 1, cloud.Calls("*")[0].Applied, says)
		})
	}
}

func TestExpiredCredentialsHaveEachServicesOwnCode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := belaytest.New()
		cloud.Inject(belaytest.Expire("*"))
		_, err := ec2.NewFromConfig(cloud.Config()).DescribeInstances(t.Context(), nil)
		require.ErrorContains(t, err, "RequestExpired")
		_, err = eks.NewFromConfig(cloud.Config()).ListNodegroups(t.Context(), &eks.ListNodegroupsInput{ClusterName: aws.String("prod")})
		require.ErrorContains(t, err, "ExpiredTokenException")
		_, err = cluster.New(cloud).Client().CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})
		require.True(t, apierrors.IsUnauthorized(err), err)
	})
}

func TestBusyGroupStillAnswersOtherCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := emptyWeb()
		cloud.Inject(belaytest.Busy("*").Once())
		_, err := autoscaling.NewFromConfig(cloud.Config()).DescribeAutoScalingGroups(t.Context(), nil)
		require.NoError(t, err)
		require.Error(t, resize(t.Context(), cloud.Config(), 1))
	})
}

func TestRepeatableCloudOrdersConcurrentCallsAndRetriesByItsSeed(t *testing.T) {
	trace := func(seed uint64) (calls []belaytest.Call) {
		synctest.Test(t, func(t *testing.T) {
			cloud := emptyWeb(func(o *belaytest.Options) { o.Seed, o.Repeatable = seed, true })
			cloud.Inject(belaytest.Throttle("*").Share(0.5))
			var callers sync.WaitGroup
			for desired := range int32(8) {
				cfg := cloud.Config()
				callers.Go(func() { _ = resize(t.Context(), cfg, desired) })
			}
			callers.Wait()
			calls = cloud.Calls("*")
		})
		return calls
	}
	require.Greater(t, len(trace(1)), 8, "some calls were retried")
	require.Equal(t, trace(1), trace(1))
	require.NotEqual(t, trace(1), trace(2))
}

func TestFaultsCanBeNarrowedAndRemoved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := emptyWeb()
		deny := belaytest.Deny(setDesired)
		cloud.Inject(deny)()
		cloud.Inject(belaytest.AllowOnly("autoscaling:Set*"), deny.On("other"), deny.From(cloud.NewProcess()), deny.On("web").Skip(1).Times(2))
		var denied []bool
		for range 4 {
			denied = append(denied, resize(t.Context(), cloud.Config(), 0) != nil)
		}
		require.Equal(t, []bool{false, true, true, false}, denied)
	})
}

func TestShareOfCallsFollowsTheSeed(t *testing.T) {
	effects := func(seed uint64) (effects []belaytest.Effect) {
		synctest.Test(t, func(t *testing.T) {
			cloud := emptyWeb(func(o *belaytest.Options) { o.Seed = seed })
			cloud.Inject(belaytest.Deny("*").Share(0.5))
			for i := range 30 {
				_ = resize(t.Context(), cloud.Config(), 0)
				effects = append(effects, cloud.Calls("*")[i].Effect)
			}
		})
		return effects
	}
	require.Equal(t, effects(1), effects(1))
	require.NotEqual(t, effects(1), effects(2))
}

func TestCrashEndsOneProcessOnly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := emptyWeb()
		doomed := cloud.Config()
		cloud.Inject(belaytest.Crash(setDesired).Once())
		require.ErrorIs(t, resize(t.Context(), doomed, 1), belaytest.Crashed)
		require.ErrorIs(t, resize(t.Context(), doomed, 1), belaytest.Crashed)
		require.Zero(t, cloud.Group("web").Desired)
		require.NoError(t, resize(t.Context(), cloud.Config(), 1))
	})
}

func TestLateCallLandsAfterItsCallerHasFailed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := emptyWeb()
		cloud.Inject(belaytest.ApplyLate(setDesired, time.Minute))
		require.Error(t, resize(t.Context(), cloud.Config(), 1))
		require.Zero(t, cloud.Group("web").Desired)
		time.Sleep(2 * time.Minute)
		require.Equal(t, 1, cloud.Group("web").Desired)
	})
}

func TestReadsLagButSeeWhatTheTestSetUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := emptyWeb(func(o *belaytest.Options) { o.ReadLag = 10 * time.Second })
		old, young := cloud.AddInstance(nil), cloud.ScaleOut("web")
		describe := func(id string) error {
			_, err := ec2.NewFromConfig(cloud.Config()).DescribeInstances(t.Context(), &ec2.DescribeInstancesInput{InstanceIds: []string{id}})
			return err
		}
		cloud.Inject(belaytest.Fail("*").Writes())
		require.NoError(t, describe(old))
		require.ErrorContains(t, describe(young), "InvalidInstanceID.NotFound")
		time.Sleep(10 * time.Second)
		require.NoError(t, describe(young))
		cloud.Inject(belaytest.Stale("ec2:*", time.Minute))
		require.Error(t, describe(young))
	})
}

func TestSDKValidatesAndUnsimulatedCallsSaySo(t *testing.T) {
	cloud := belaytest.New()
	client := eks.NewFromConfig(cloud.Config())
	_, err := client.DescribeNodegroup(t.Context(), &eks.DescribeNodegroupInput{})
	require.ErrorAs(t, err, &smithy.InvalidParamsError{})
	_, err = client.ListClusters(t.Context(), nil)
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.Empty(t, cloud.Calls("*"))
}
