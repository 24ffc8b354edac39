package kubewatch_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/internal/kubewatch"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func nodesOf(c *cluster.Cluster) kubewatch.Source[*corev1.Node] {
	return kubewatch.New[*corev1.Node]("nodes", c.Client().CoreV1().Nodes(), metav1.ListOptions{})
}

// follow returns the names of the nodes as a watch knows them after d.
func follow(t *testing.T, c *cluster.Cluster, d time.Duration) (names []string, troubles int, err error) {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	defer cancel()
	known := map[string]bool{}
	err = nodesOf(c).Follow(ctx, "", kubewatch.Handler[*corev1.Node]{
		Listed: func(nodes []*corev1.Node) {
			clear(known)
			for _, n := range nodes {
				known[n.Name] = true
			}
		},
		Changed: func(n *corev1.Node, gone bool) {
			if known[n.Name] = true; gone {
				delete(known, n.Name)
			}
		},
		Health: func(err error) {
			if err != nil {
				troubles++
			}
		},
	})
	return slices.Sorted(maps.Keys(known)), troubles, err
}

func TestFollowMissesNoChange(t *testing.T) {
	type scenario struct {
		fault   belaytest.Fault
		compact bool
		lists   int
	}
	slow := belaytest.Delay("kube:watch nodes", 5*time.Second).Once()
	for name, s := range map[string]scenario{
		"closed watch resumes": {slow, false, 1},
		"410 lists again":      {slow, true, 2},
		"outage lists again":   {belaytest.Fail("kube:*").Times(5), false, 6},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cloud := belaytest.New()
				c := cluster.New(cloud)
				c.AddNode("old")
				time.AfterFunc(10*time.Second, func() {
					cloud.Inject(s.fault)
					c.CloseWatches()
					c.DeleteNode("old")
					c.AddNode("new")
					if s.compact {
						c.Compact()
					}
				})

				names, troubles, err := follow(t, c, time.Minute)

				require.NoError(t, err)
				assert.Equal(t, []string{"new"}, names)
				assert.Len(t, cloud.Calls("kube:list nodes"), s.lists)
				assert.Equal(t, s.lists > 2, troubles > 0)
			})
		})
	}
}

func TestRetriesInAnOutageArePaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := belaytest.New()
		cloud.Inject(belaytest.Fail("kube:*"))
		_, _, err := follow(t, cluster.New(cloud), 10*time.Minute)
		require.NoError(t, err)
		assert.Less(t, len(cloud.Calls("*")), 120)
	})
}

func TestWatchesThatCloseAtOnceArePaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := fake.NewClientset()
		client.PrependWatchReactor("nodes", func(clienttesting.Action) (bool, watch.Interface, error) {
			return true, watch.NewEmptyWatch(), nil
		})
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
		defer cancel()
		source := kubewatch.New[*corev1.Node]("nodes", client.CoreV1().Nodes(), metav1.ListOptions{})
		require.NoError(t, source.Follow(ctx, "1", kubewatch.Handler[*corev1.Node]{Health: func(error) {}}))
		assert.Less(t, len(client.Actions()), 120)
	})
}

func TestDenialEndsFollow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := belaytest.New()
		cloud.Inject(belaytest.Deny("kube:watch nodes"))
		_, _, err := follow(t, cluster.New(cloud), time.Minute)
		require.ErrorIs(t, err, belay.ErrDenied)
		assert.ErrorContains(t, err, "watch nodes denied")
	})
}

func TestListReadsEveryPageOrFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := belaytest.New()
		c := cluster.New(cloud)
		for i := range 501 {
			c.AddNode(fmt.Sprint("n", i))
		}
		nodes, version, err := nodesOf(c).List(t.Context())
		require.NoError(t, err)
		assert.Len(t, nodes, 501)
		assert.NotEmpty(t, version)

		cloud.Inject(belaytest.Fail("kube:list nodes").Skip(1))
		nodes, _, err = nodesOf(c).List(t.Context())
		require.Error(t, err)
		assert.Empty(t, nodes)
	})
}
