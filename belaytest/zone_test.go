package belaytest_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay/belaytest"
)

func strictly(t *testing.T, test func(*testing.T, *belaytest.Cloud, *autoscaling.Client)) {
	synctest.Test(t, func(t *testing.T) {
		cloud := belaytest.New(belaytest.Strict)
		test(t, cloud, autoscaling.NewFromConfig(cloud.Config()))
	})
}

// settledZones returns how many instances end up in the zones a, b and c.
func settledZones(cloud *belaytest.Cloud) (count [3]int) {
	time.Sleep(time.Hour)
	for _, i := range cloud.Instances() {
		count[i.Zone[len(i.Zone)-1]-'a']++
	}
	return count
}

func TestLaunchGoesToTheEmptiestZoneAndTiesGoBySeed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		launch := func(seed uint64, size int) string {
			cloud := belaytest.New(belaytest.Strict, func(o *belaytest.Options) { o.Seed = seed })
			cloud.AddGroup(belaytest.Group{Name: "web", Desired: size})
			return cloud.Instance(cloud.ScaleOut("web")).Zone
		}
		tied := map[string]bool{}
		for seed := range uint64(20) {
			require.Equal(t, "us-east-1c", launch(seed, 5))
			require.Equal(t, launch(seed, 6), launch(seed, 6))
			tied[launch(seed, 6)] = true
		}
		require.Len(t, tied, 3)
	})
}

func TestScaleInTakesFromTheFullestZone(t *testing.T) {
	strictly(t, func(t *testing.T, cloud *belaytest.Cloud, _ *autoscaling.Client) {
		ids := cloud.AddGroup(belaytest.Group{Name: "web", Desired: 6})
		cloud.ScaleIn(ids[3])
		cloud.SetDesired("web", 3)
		require.Equal(t, [3]int{1, 1, 1}, settledZones(cloud))
		require.Equal(t, []string{ids[0], ids[4], ids[5]}, cloud.Group("web").Instances)
	})
}

func TestAZRebalanceLaunchesThenTerminatesUnlessSuspended(t *testing.T) {
	strictly(t, func(t *testing.T, cloud *belaytest.Cloud, client *autoscaling.Client) {
		ids := cloud.AddGroup(belaytest.Group{Name: "web", Desired: 6, Max: 6, Suspended: []string{"AZRebalance"}})
		cloud.ScaleIn(ids[0])
		cloud.ScaleIn(ids[3])
		require.Equal(t, [3]int{0, 2, 2}, settledZones(cloud))

		_, err := client.ResumeProcesses(t.Context(), &autoscaling.ResumeProcessesInput{AutoScalingGroupName: aws.String("web")})
		require.NoError(t, err)
		time.Sleep(90 * time.Second)
		require.Len(t, cloud.Group("web").Instances, 5)
		require.Equal(t, astypes.LifecycleStateInService, cloud.Instance(ids[1]).Lifecycle)
		require.Equal(t, [3]int{1, 1, 2}, settledZones(cloud))
		require.Equal(t, 4, cloud.Group("web").Desired)
	})
}

func TestGroupAvoidsAnExhaustedZoneAndReturnsToIt(t *testing.T) {
	strictly(t, func(t *testing.T, cloud *belaytest.Cloud, client *autoscaling.Client) {
		cloud.AddGroup(belaytest.Group{Name: "web"})
		cloud.AddGroup(belaytest.Group{Name: "pinned", Zones: []string{"us-east-1a"}})
		restore := cloud.ExhaustZone("us-east-1a")
		cloud.SetDesired("web", 6)
		cloud.SetDesired("pinned", 1)
		require.Equal(t, [3]int{0, 3, 3}, settledZones(cloud))
		out, err := client.DescribeScalingActivities(t.Context(), &autoscaling.DescribeScalingActivitiesInput{AutoScalingGroupName: aws.String("pinned")})
		require.NoError(t, err)
		require.Contains(t, *out.Activities[0].StatusMessage, "sufficient capacity")
		restore()
		require.Equal(t, [3]int{3, 2, 2}, settledZones(cloud))
	})
}

func TestEachInstanceCountsByItsTypesWeight(t *testing.T) {
	strictly(t, func(t *testing.T, cloud *belaytest.Cloud, client *autoscaling.Client) {
		ids := cloud.AddGroup(belaytest.Group{Name: "web", Desired: 10, Template: belaytest.Template{Name: "x86"}, Overrides: []belaytest.Override{
			{Type: "m5.large", Weight: 1}, {Type: "m6g.2xlarge", Weight: 4, Template: belaytest.Template{Name: "arm"}},
		}})
		require.Len(t, ids, 4)
		require.Equal(t, belaytest.Template{Name: "arm", Version: "1"}, cloud.Instance(ids[1]).Template)
		_, err := client.TerminateInstanceInAutoScalingGroup(t.Context(), &autoscaling.TerminateInstanceInAutoScalingGroupInput{
			InstanceId: &ids[1], ShouldDecrementDesiredCapacity: aws.Bool(true),
		})
		require.NoError(t, err)
		require.Equal(t, 6, cloud.Group("web").Desired)
	})
}

func TestWarmPoolKeepsTheImageThatAParameterHad(t *testing.T) {
	strictly(t, func(t *testing.T, cloud *belaytest.Cloud, _ *autoscaling.Client) {
		nodes := belaytest.Template{Name: "nodes"}
		cloud.SetParameter("/image", "ami-1")
		cloud.SetImage(nodes, "resolve:ssm:/image")
		cloud.AddGroup(belaytest.Group{Name: "web", Template: nodes, WarmPool: 1})
		cloud.SetParameter("/image", "ami-2")
		require.Equal(t, "ami-1", cloud.Instance(cloud.ScaleOut("web")).Image)
		require.Equal(t, "ami-2", cloud.Instance(cloud.ScaleOut("web")).Image)

		cloud.AddTemplateVersion("nodes", true)
		for resolve, want := range map[bool]string{false: "resolve:ssm:/image", true: "ami-2"} {
			out, err := ec2.NewFromConfig(cloud.Config()).DescribeLaunchTemplateVersions(t.Context(), &ec2.DescribeLaunchTemplateVersionsInput{
				LaunchTemplateName: aws.String("nodes"), Versions: []string{"$Default"}, ResolveAlias: &resolve,
			})
			require.NoError(t, err)
			require.EqualValues(t, 2, *out.LaunchTemplateVersions[0].VersionNumber)
			require.Equal(t, want, *out.LaunchTemplateVersions[0].LaunchTemplateData.ImageId)
		}
	})
}

func TestInstanceRefreshReplacesEveryInstance(t *testing.T) {
	strictly(t, func(t *testing.T, cloud *belaytest.Cloud, client *autoscaling.Client) {
		status := func() astypes.InstanceRefreshStatus {
			out, err := client.DescribeInstanceRefreshes(t.Context(), &autoscaling.DescribeInstanceRefreshesInput{AutoScalingGroupName: aws.String("web")})
			require.NoError(t, err)
			return out.InstanceRefreshes[0].Status
		}
		old := cloud.AddGroup(belaytest.Group{Name: "web", Desired: 3})
		cloud.StartInstanceRefresh("web")
		require.Equal(t, astypes.InstanceRefreshStatusInProgress, status())
		require.Equal(t, [3]int{1, 1, 1}, settledZones(cloud))
		require.Equal(t, astypes.InstanceRefreshStatusSuccessful, status())
		require.Greater(t, cloud.Group("web").Instances[0], old[2])
	})
}

func TestEKSLaunchesFromItsOwnCopyOfATemplate(t *testing.T) {
	strictly(t, func(t *testing.T, cloud *belaytest.Cloud, _ *autoscaling.Client) {
		client, name := eks.NewFromConfig(cloud.Config()), aws.String("web")
		cloud.SetImage(belaytest.Template{Name: "mine"}, "ami-1")
		_, err := client.CreateNodegroup(t.Context(), &eks.CreateNodegroupInput{
			ClusterName: name, NodegroupName: name, NodeRole: name, Subnets: []string{"subnet-1"}, InstanceTypes: []string{"c6i.large"},
			LaunchTemplate: &ekstypes.LaunchTemplateSpecification{Name: aws.String("mine"), Version: aws.String("1")},
		})
		require.NoError(t, err)
		time.Sleep(time.Hour)
		cloud.SetImage(belaytest.Template{Name: "mine", Version: cloud.AddTemplateVersion("mine", true)}, "ami-2")
		_, err = client.UpdateNodegroupConfig(t.Context(), &eks.UpdateNodegroupConfigInput{
			ClusterName: name, NodegroupName: name, Labels: &ekstypes.UpdateLabelsPayload{AddOrUpdateLabels: map[string]string{"tier": "web"}},
		})
		require.NoError(t, err)
		time.Sleep(time.Hour)
		added := cloud.Instance(cloud.ScaleOut(cloud.Nodegroups()[0].Group))
		require.Equal(t, []string{"2", "ami-1", "c6i.large", "web"}, []string{added.Template.Version, added.Image, added.Type, added.NodeLabels["tier"]})
	})
}
