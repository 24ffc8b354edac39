package launchspec_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/belay/belay"
	"github.com/belay/belay/asg"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/internal/launchspec"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var nodes = belaytest.Template{Name: "nodes"}

// world has the launch template "nodes", whose image is the parameter /image.
type world struct {
	*belaytest.Cloud
	t      *testing.T
	reader launchspec.Reader
}

func inWorld(t *testing.T, test func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) {
		cloud := belaytest.New(belaytest.Strict)
		cloud.SetParameter("/image", "ami-1")
		cloud.SetImage(nodes, "resolve:ssm:/image")
		test(t, &world{cloud, t, launchspec.Reader{AutoScaling: autoscaling.NewFromConfig(cloud.Config()), EC2: ec2.NewFromConfig(cloud.Config())}})
	})
}

func (w *world) read(name string) asg.Group {
	g, err := asg.NewScaler(autoscaling.NewFromConfig(w.Config())).Group(w.t.Context(), name)
	require.NoError(w.t, err)
	return g
}

func (w *world) drift(name string) launchspec.Drift {
	d, err := w.reader.Drift(w.t.Context(), w.read(name))
	require.NoError(w.t, err)
	return d
}

func TestInstancesAreOutdatedByVersionOrByAParameterThatMoved(t *testing.T) {
	for name, change := range map[string]func(*world){
		"version":   func(w *world) { w.AddTemplateVersion("nodes", true) },
		"parameter": func(w *world) { w.SetParameter("/image", "ami-2") },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				w.Configure(func(o *belaytest.Options) { o.PageSize = 70 })
				old := w.AddGroup(belaytest.Group{Name: "web", Desired: 250, Template: nodes})
				require.Zero(t, w.drift("web"))
				change(w)
				w.ScaleOut("web")
				w.ScaleIn(old[0])
				require.Equal(t, launchspec.Drift{Outdated: old[1:]}, w.drift("web"))
			})
		})
	}
}

func TestVersionThatTheGroupDoesNotUseOutdatesNothing(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		old := w.AddGroup(belaytest.Group{Name: "web", Desired: 1, Template: nodes})
		w.AddTemplateVersion("nodes", false)
		require.Zero(t, w.drift("web"))
		w.UpdateGroup("web", func(g *belaytest.Group) { g.Template.Version = "$Latest" })
		require.Equal(t, old, w.drift("web").Outdated)
	})
}

func TestInstanceIsHeldToTheTemplateOfItsOwnType(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		ids := w.AddGroup(belaytest.Group{Name: "web", Desired: 3, Template: nodes, Overrides: []belaytest.Override{
			{Type: "m5.large"}, {Type: "g5.xlarge"}, {Type: "c5.large"},
		}})
		w.UpdateGroup("web", func(g *belaytest.Group) {
			g.Overrides = []belaytest.Override{{Type: "m5.large"}, {Type: "g5.xlarge", Template: belaytest.Template{Name: "gpu"}}}
		})
		require.Equal(t, launchspec.Drift{Outdated: ids[1:2]}, w.drift("web"))
	})
}

func TestWarmPoolIsOutdatedByVersionOrByImage(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.AddGroup(belaytest.Group{Name: "web", Template: nodes, WarmPool: 2})
		require.Zero(t, w.drift("web"))
		w.SetParameter("/image", "ami-2")
		w.ScaleOut("web") // takes one, and the pool gets a current one
		d := w.drift("web")
		require.Equal(t, []int{1, 1}, []int{len(d.Outdated), len(d.Warm)})
		w.AddTemplateVersion("nodes", true)
		require.Len(t, w.drift("web").Warm, 2)
	})
}

func TestManagedGroupIsOutdatedOnceEKSChangesItsTemplateAndInDoubtBefore(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		group := w.AddNodegroup(belaytest.Nodegroup{Cluster: "prod", Name: "web"}).Group
		d := w.drift(group)
		require.Empty(t, d.Outdated)
		require.ErrorContains(t, d.Doubts[0], "EKS launches from its own copy")
		require.NotErrorIs(t, d.Doubts[0], launchspec.ErrNotAllowed)

		_, err := eks.NewFromConfig(w.Config()).UpdateNodegroupConfig(t.Context(), &eks.UpdateNodegroupConfigInput{
			ClusterName: aws.String("prod"), NodegroupName: aws.String("web"),
			Labels: &ekstypes.UpdateLabelsPayload{AddOrUpdateLabels: map[string]string{"tier": "web"}},
		})
		require.NoError(t, err)
		time.Sleep(time.Hour)
		require.Equal(t, launchspec.Drift{Outdated: w.Group(group).Instances}, w.drift(group))
	})
}

func TestNarrowRoleOrClientStillFindsOldVersionsAndNamesWhatItCannotTell(t *testing.T) {
	for name, narrow := range map[string]func(*world){
		"role": func(w *world) {
			w.Inject(belaytest.AllowOnly("autoscaling:DescribeAutoScalingGroups", "ec2:DescribeInstances", "ec2:DescribeLaunchTemplates"))
		},
		"client": func(w *world) {
			w.reader.EC2 = struct{ launchspec.EC2API }{w.reader.EC2}
			w.reader.AutoScaling = struct {
				autoscaling.DescribeAutoScalingGroupsAPIClient
			}{w.reader.AutoScaling}
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				old := w.AddGroup(belaytest.Group{Name: "web", Desired: 2, Template: nodes, WarmPool: 1})
				w.AddTemplateVersion("nodes", true)
				narrow(w)
				d := w.drift("web")
				require.Equal(t, old, d.Outdated)
				require.Len(t, d.Doubts, 2)
				for n, call := range []string{"DescribeWarmPool", "DescribeLaunchTemplateVersions"} {
					require.ErrorIs(t, d.Doubts[n], launchspec.ErrNotAllowed)
					require.ErrorContains(t, d.Doubts[n], call)
				}
				_, err := w.reader.Refresh(t.Context(), "web")
				require.ErrorIs(t, err, launchspec.ErrNotAllowed)
			})
		})
	}
}

func TestInstanceThatEC2DoesNotShowYetIsADoubtAndNotOutdated(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.AddGroup(belaytest.Group{Name: "web", Template: nodes})
		w.Inject(belaytest.Stale("ec2:DescribeInstances", time.Minute))
		id := w.ScaleOut("web")
		d := w.drift("web")
		require.Empty(t, d.Outdated)
		require.ErrorContains(t, d.Doubts[0], id)
	})
}

func TestFailedReadIsAnErrorAndNeverAnAnswer(t *testing.T) {
	for _, action := range []string{
		"ec2:DescribeLaunchTemplates", "ec2:DescribeLaunchTemplateVersions", "ec2:DescribeInstances", "autoscaling:DescribeWarmPool",
	} {
		inWorld(t, func(t *testing.T, w *world) {
			w.AddGroup(belaytest.Group{Name: "web", Desired: 1, Template: nodes, WarmPool: 1})
			w.Inject(belaytest.Fail(action))
			_, err := w.reader.Drift(t.Context(), w.read("web"))
			require.ErrorContains(t, err, action)
			require.True(t, belay.Retryable(err))
		})
	}
}

func TestRefreshIsFoundOnlyWhileItIsUnderWay(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		underWay := func() bool {
			id, err := w.reader.Refresh(t.Context(), "web")
			require.NoError(t, err)
			return id != ""
		}
		w.AddGroup(belaytest.Group{Name: "web", Desired: 2, Template: nodes})
		require.False(t, underWay())
		w.StartInstanceRefresh("web")
		require.True(t, underWay())
		time.Sleep(time.Hour)
		require.False(t, underWay())
	})
}
