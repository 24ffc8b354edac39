package e2e

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay/asg"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/test/e2e/stack"
)

// rotateSite is a full group of two on moto, whose instances join a real control plane.
type rotateSite struct {
	moto   *stack.AWS
	plane  *stack.ControlPlane
	binary string
	env    []string
	joined map[string]bool // each Node is named for its instance
}

func newRotateSite(t *testing.T) *rotateSite {
	s := &rotateSite{moto: stack.Moto(t), plane: stack.Kubernetes(t), binary: stack.Build(t, "./examples/rotate"), joined: map[string]bool{}}
	s.env = slices.Concat(s.moto.Env, []string{"AWS_ENDPOINT_URL=" + newAutoScalingProxy(t, s.moto, zoneA).url})
	client := autoscaling.NewFromConfig(s.moto.Config)
	_, err := client.CreateLaunchConfiguration(t.Context(), &autoscaling.CreateLaunchConfigurationInput{
		LaunchConfigurationName: aws.String("nodes"), ImageId: aws.String("ami-12c6146b"), InstanceType: aws.String("m5.large"),
	})
	require.NoError(t, err)
	_, err = client.CreateAutoScalingGroup(t.Context(), &autoscaling.CreateAutoScalingGroupInput{
		AutoScalingGroupName: aws.String("web"), LaunchConfigurationName: aws.String("nodes"), AvailabilityZones: []string{"us-east-1a"},
		MinSize: aws.Int32(2), MaxSize: aws.Int32(2), DesiredCapacity: aws.Int32(2),
	})
	require.NoError(t, err)
	return s
}

// look reads the group, and registers a Node for each instance that is new.
func (s *rotateSite) look(t *testing.T) (g asg.Group, ids []string) {
	g, err := asg.NewScaler(autoscaling.NewFromConfig(s.moto.Config)).Group(t.Context(), "web")
	require.NoError(t, err)
	for _, i := range g.Instances {
		if ids = append(ids, i.ID); !s.joined[i.ID] {
			s.joined[i.ID] = true
			s.plane.AddNode(t, i.ID, "aws:///us-east-1a/"+i.ID)
		}
	}
	return g, ids
}

func (s *rotateSite) start(t *testing.T, args ...string) *stack.Process {
	return stack.Start(t, s.env, s.binary, append(args, "-group", "web", "-kubeconfig", s.plane.Kubeconfig, "-raise-max", "-poll", "200ms")...)
}

// await lets instances join until the program has printed one of the texts.
func (s *rotateSite) await(t *testing.T, p *stack.Process, texts ...string) {
	stack.Await(t, texts[0], func() bool {
		s.look(t)
		return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(p.Output(), text) })
	})
}

// requireTidy returns the group's instances, once it is sure that nothing of a cycle is left.
func (s *rotateSite) requireTidy(t *testing.T) []string {
	g, ids := s.look(t)
	require.Equal(t, []int{2, 2, 2, 2}, []int{g.Min, g.Desired, g.Max, len(ids)})
	require.Empty(t, g.Tags)
	for _, id := range ids {
		node := s.plane.Node(t, id)
		require.False(t, node.Spec.Unschedulable)
		require.Empty(t, node.Annotations)
	}
	out, err := ec2.NewFromConfig(s.moto.Config).DescribeInstances(t.Context(), &ec2.DescribeInstancesInput{})
	require.NoError(t, err)
	for _, reservation := range out.Reservations {
		for _, i := range reservation.Instances {
			require.Equal(t, slices.Contains(ids, *i.InstanceId), i.State.Name == "running", *i.InstanceId)
			for _, tag := range i.Tags {
				require.False(t, i.State.Name == "running" && strings.HasPrefix(*tag.Key, "belay:"), *tag.Key)
			}
		}
	}
	return ids
}

func TestRotate(t *testing.T) {
	s := newRotateSite(t)
	_, old := s.look(t)
	s.plane.AddWorkload(t, cluster.Workload{Name: "shop", Replicas: 4})
	s.plane.AddBudget(t, cluster.Budget{Workload: "shop", MaxUnavailable: "2"})

	t.Run("every node is replaced", func(t *testing.T) {
		p := s.start(t, "run", "-all")
		s.await(t, p, "Nodes: 2 replaced", "Failed")
		require.Zero(t, p.Wait(t))
		for _, id := range old {
			require.NotContains(t, s.requireTidy(t), id)
			require.Nil(t, s.plane.Node(t, id))
			require.Empty(t, s.plane.PodsOn(t, id))
		}
	})

	_, old = s.look(t)
	s.plane.AddWorkload(t, cluster.Workload{Name: "db", Node: old[0]})
	s.plane.AddBudget(t, cluster.Budget{Workload: "db", MinAvailable: "1"})

	// atlassian-labs/cyclops#75
	t.Run("a failed drain puts the detached instance back", func(t *testing.T) {
		p := s.start(t, "run", "-nodes", old[0], "-detach", "-timeout", "10s")
		s.await(t, p, "Failed")
		require.Equal(t, 1, p.Wait(t))
		require.Regexp(t, `(?s)detached.*cordoned.*Failed: .*timed out.*default/db.*Undone: instance web/`+old[0], p.Output())
		require.ElementsMatch(t, old, s.requireTidy(t))
	})

	// atlassian-labs/cyclops#139
	t.Run("a run that is killed after its detach is undone by another", func(t *testing.T) {
		p := s.start(t, "run", "-nodes", old[0], "-detach", "-expire-after", "2s")
		s.await(t, p, "detached")
		p.Signal(t, syscall.SIGKILL)
		require.Equal(t, -1, p.Wait(t))
		stack.Await(t, "the lease to lapse", func() bool {
			status := s.start(t, "status")
			return status.Wait(t) == 0 && strings.Contains(status.Output(), "abandoned")
		})
		require.Zero(t, s.start(t, "undo").Wait(t))
		require.ElementsMatch(t, old, s.requireTidy(t))
	})
}
