package errorjson_test

import (
	"context"
	"encoding/json"
	"reflect"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/asg"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/cycle"
	"github.com/belay/belay/drain"
	"github.com/belay/belay/heartbeat"
	"github.com/belay/belay/inventory"
	"github.com/belay/belay/nodegroup"
	"github.com/belay/belay/termination"
	"github.com/belay/belay/termination/kube"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// requireRoundTrip expects an error that reads back from JSON with all that a caller can ask of it.
func requireRoundTrip(t *testing.T, err error) {
	t.Helper()
	require.Error(t, err)
	data, failed := json.Marshal(err)
	require.NoError(t, failed)
	var back belay.Error
	require.NoError(t, json.Unmarshal(data, &back))
	require.Error(t, back.Cause, "%s has the form %s", err, data)
	require.Contains(t, back.Error(), err.Error())
	require.Equal(t, belay.Code(err), belay.Code(&back))
	require.Equal(t, belay.Retryable(err), belay.Retryable(&back))
	require.Len(t, belay.Leftovers(&back), len(belay.Leftovers(err)))
}

func second[T any](_ T, err error) error { return err }

// callAll calls each method that can fail, with a context, a name for any text and zero
// for the rest. A method that is added later is covered by itself.
func callAll(t *testing.T, receiver any, name string, known ...any) (failures int) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	known = append(known, ctx, name, 1)
	for i, v := 0, reflect.ValueOf(receiver); i < v.NumMethod(); i++ {
		method := v.Method(i).Type()
		if method.NumOut() == 0 || method.Out(method.NumOut()-1) != reflect.TypeFor[error]() {
			continue
		}
		var args []reflect.Value
		for n := range method.NumIn() {
			if k := slices.IndexFunc(known, func(k any) bool { return reflect.TypeOf(k).AssignableTo(method.In(n)) }); k >= 0 {
				args = append(args, reflect.ValueOf(known[k]))
			} else if !method.IsVariadic() || n < method.NumIn()-1 {
				args = append(args, reflect.Zero(method.In(n)))
			}
		}
		if err, failed := v.Method(i).Call(args)[method.NumOut()-1].Interface().(error); failed {
			requireRoundTrip(t, err)
			failures++
		}
	}
	return failures
}

func TestErrorsOfEveryMethod(t *testing.T) {
	for name, c := range map[string]struct {
		subject string
		faults  []belaytest.Fault
	}{
		"bad input": {"", nil}, "missing": {"web", nil},
		"denied": {"web", []belaytest.Fault{belaytest.Deny("*")}}, "outage": {"web", []belaytest.Fault{belaytest.Expire("*")}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cloud := belaytest.New()
				cfg, client := cloud.Config(), cluster.New(cloud).Client()
				groups, instances, nodegroups := autoscaling.NewFromConfig(cfg), ec2.NewFromConfig(cfg), eks.NewFromConfig(cfg)
				cache, err := asg.NewCache(t.Context(), groups, asg.Selector{Names: []string{"web"}})
				require.NoError(t, err)
				janitor, err := inventory.New(groups, instances, inventory.Scope{Cluster: "prod"})
				require.NoError(t, err)
				source := termination.NewQueue(sqs.NewFromConfig(cfg), cloud.AddQueue(belaytest.Queue{Name: "notices"}))
				handler, err := kube.New(client, source, termination.Scope{AllInstances: true})
				require.NoError(t, err)

				cloud.Inject(c.faults...)
				action := heartbeat.Action{Group: c.subject, Hook: "drain", InstanceID: "i-0123456789abcdef0"}
				for _, receiver := range []any{
					nodegroup.New(nodegroups), nodegroup.NewUpdater(nodegroups), asg.NewScaler(groups), heartbeat.New(groups),
					drain.New(client), cycle.New(groups, instances, client), handler, janitor, cache,
				} {
					failures := callAll(t, receiver, c.subject, action, cycle.Selector{All: true}, []string{"i-0123456789abcdef0"})
					if len(c.faults) > 0 {
						require.NotZero(t, failures, "%T", receiver)
					}
				}
				if len(c.faults) > 0 {
					requireRoundTrip(t, cache.Err())
				}
			})
		})
	}
}

func TestErrorsOfFunctions(t *testing.T) {
	damaged := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{"belay/maintenance": "?"}}}
	for _, err := range []error{
		second(asg.NewCache(t.Context(), nil, asg.Selector{})), second(inventory.New(nil, nil, inventory.Scope{})),
		second(termination.New(nil, termination.Scope{}, termination.Funcs{})), second(termination.Parse([]byte("{"))),
		second(kube.New(nil, nil, termination.Scope{})), second(kube.ReadMaintenance(damaged)),
	} {
		requireRoundTrip(t, err)
	}
}

func TestTakenNameHasAJSONFormThoughNothingChanged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := belaytest.New()
		cloud.AddNodegroup(belaytest.Nodegroup{Cluster: "prod", Name: "gpu"})
		_, err := nodegroup.New(eks.NewFromConfig(cloud.Config())).CreateNodegroup(t.Context(), &eks.CreateNodegroupInput{
			ClusterName: aws.String("prod"), NodegroupName: aws.String("gpu"), NodeRole: aws.String("role"), Subnets: []string{"subnet-1"},
		})
		require.NotErrorAs(t, err, new(*belay.Error))
		data, _ := json.Marshal(err)
		require.JSONEq(t, `{"op": "create node group prod/gpu", "cause": {"classes": ["Exists"],
			"message": "eks:CreateNodegroup: ResourceInUseException: NodeGroup already exists with name gpu and cluster name prod"}}`, string(data))
	})
}
