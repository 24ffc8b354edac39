package main

import (
	"io"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	scaling "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/yaml"

	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/test/e2e/stack"
)

func TestMain(m *testing.M) {
	if stack.RunsMain() {
		main()
		return
	}
	log.SetLogger(logr.Discard())
	goleak.VerifyTestMain(m)
}

func TestPoolOutlivesRestartsMidCreateAndMidDelete(t *testing.T) {
	// A group stays CREATING or DELETING until the test settles it.
	cloud := belaytest.New(belaytest.Strict, func(o *belaytest.Options) { o.NodegroupCreateTime, o.NodegroupDeleteTime = time.Hour, time.Hour })
	broken := cloud.AddNodegroup(belaytest.Nodegroup{Cluster: "prod", Name: "broken", Status: types.NodegroupStatusCreateFailed})
	admin, start := deploy(t, cloud)
	pool := gpuPool()
	reaches := func(phase Phase) func() bool {
		return func() bool {
			require.NoError(t, admin.Get(t.Context(), client.ObjectKeyFromObject(pool), pool))
			return pool.Status.Phase == phase
		}
	}

	first := start()
	require.NoError(t, admin.Create(t.Context(), pool))
	stack.Await(t, "the create to start", reaches(Creating))
	require.Len(t, cloud.Nodegroups(), 2, pool.Status)
	made := cloud.Nodegroups()[1]
	second := start()
	first.awaitMetric(t, `belay_operations_total{op="repair cluster",outcome="ok"}`)
	require.Contains(t, first.Output(), `"kind":"failed-node-group"`)
	standby := second.awaitMetric(t, "belay_operations_total")
	require.NotContains(t, standby, "belay_cache_age", "only the leader runs the cache")
	require.NotContains(t, standby, "repair cluster", "only the leader runs the inventory")

	first.Signal(t, syscall.SIGKILL)
	second.awaitMetric(t, `op="check creation of node group",outcome="ok"`)
	cloud.SetNodegroupStatus("prod", "gpu", types.NodegroupStatusActive)
	stack.Await(t, "the pool to be ready", reaches(Ready))
	require.Equal(t, Status{Phase: Ready, Instances: 2}, pool.Status)
	require.Equal(t, made.ARN, cloud.Nodegroups()[1].ARN)
	require.Len(t, cloud.Calls("eks:CreateNodegroup"), 1)

	scraped := second.awaitMetric(t, `op="repair cluster"`)
	require.Contains(t, scraped, "\nbelay_cache_age_seconds ")
	require.Contains(t, scraped, `belay_operation_duration_seconds_bucket{op="check creation of node group",outcome="ok",le="0.3"}`)
	require.Contains(t, scraped, "controller_runtime_reconcile_total")
	require.NotContains(t, scraped, "gpu", "no resource's name is a label")

	pool.Spec.Size++
	require.ErrorContains(t, admin.Update(t.Context(), pool), "the spec can't be changed")
	misnamed := gpuPool()
	misnamed.Name = "gpu.large"
	require.True(t, apierrors.IsInvalid(admin.Create(t.Context(), misnamed)))

	require.NoError(t, admin.Delete(t.Context(), pool))
	stack.Await(t, "the delete to start", func() bool { return cloud.Nodegroups()[1].Status == types.NodegroupStatusDeleting })
	second.Signal(t, syscall.SIGTERM)
	require.Zero(t, second.Wait(t))
	start().awaitMetric(t, `op="start deleting node group",outcome="ok"`)
	require.True(t, reaches(Ready)(), "the finalizer holds the pool while its group is there")
	cloud.DeleteNodegroup("prod", "gpu")
	stack.Await(t, "the pool to go", func() bool {
		return apierrors.IsNotFound(admin.Get(t.Context(), client.ObjectKeyFromObject(pool), pool))
	})
	require.Len(t, cloud.Calls("eks:DeleteNodegroup"), 1)
	require.Equal(t, []belaytest.Nodegroup{broken}, cloud.Nodegroups())
}

// deploy starts a control plane with the custom resource, and returns a function
// that starts a replica under the role in rbac.yaml. Node groups are the simulated
// cloud's, and the rest of AWS is moto.
func deploy(t *testing.T, cloud *belaytest.Cloud) (admin client.Client, start func() replica) {
	cluster, moto := stack.Kubernetes(t), stack.Moto(t)
	addAutoScalingGroup(t, moto.Config)
	admin, err := client.New(cluster.Config, client.Options{Scheme: newScheme()})
	require.NoError(t, err)
	require.NoError(t, admin.Create(t.Context(), manifest[unstructured.Unstructured](t, "crd.yaml")))
	stack.Await(t, "the custom resource", func() bool { return admin.List(t.Context(), &NodePoolList{}) == nil })

	kubeconfig := stack.Kubeconfig(t, cluster.ConfigWith(t, manifest[rbacv1.ClusterRole](t, "rbac.yaml").Rules...))
	env := append(moto.Env, "AWS_ENDPOINT_URL_EKS="+stack.EKS(t, cloud.Config()).URL) //nolint:gocritic // Env is clipped.
	return admin, func() replica {
		address := "127.0.0.1:" + stack.FreePort(t)
		return replica{stack.StartMain(t, env, "-kubeconfig", kubeconfig, "-cluster", "prod", "-metrics", address, "-poll", "200ms"), address}
	}
}

// addAutoScalingGroup gives moto the group that EKS would make for the pool.
func addAutoScalingGroup(t *testing.T, moto aws.Config) {
	groups, name := autoscaling.NewFromConfig(moto), aws.String("eks-gpu")
	_, err := groups.CreateLaunchConfiguration(t.Context(), &autoscaling.CreateLaunchConfigurationInput{
		LaunchConfigurationName: name, ImageId: aws.String("ami-12c6146b"), InstanceType: aws.String("m5.large"),
	})
	require.NoError(t, err)
	_, err = groups.CreateAutoScalingGroup(t.Context(), &autoscaling.CreateAutoScalingGroupInput{
		AutoScalingGroupName: name, LaunchConfigurationName: name, AvailabilityZones: []string{"us-east-1a"},
		MinSize: aws.Int32(2), MaxSize: aws.Int32(2), DesiredCapacity: aws.Int32(2),
		Tags: []scaling.Tag{
			{Key: aws.String("eks:cluster-name"), Value: aws.String("prod")}, {Key: aws.String("eks:nodegroup-name"), Value: aws.String("gpu")},
		},
	})
	require.NoError(t, err)
}

func manifest[T any](t *testing.T, path string) *T {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	var object T
	require.NoError(t, yaml.UnmarshalStrict(data, &object))
	return &object
}

// replica is one process of the operator.
type replica struct {
	*stack.Process
	metrics string
}

// awaitMetric scrapes the replica until its metrics hold the text, and returns them.
func (r replica) awaitMetric(t *testing.T, text string) (scraped string) {
	prometheus := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	stack.Await(t, "the metric "+text, func() bool {
		reply, err := prometheus.Get("http://" + r.metrics + "/metrics")
		if err != nil {
			return false
		}
		defer reply.Body.Close()
		body, err := io.ReadAll(reply.Body)
		scraped = string(body)
		return err == nil && strings.Contains(scraped, text)
	})
	return scraped
}
