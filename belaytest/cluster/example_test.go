package cluster_test

import (
	"context"
	"fmt"

	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
)

func Example() {
	cloud := belaytest.New()
	instances := cloud.AddGroup(belaytest.Group{Name: "workers", Desired: 2})
	c := cluster.New(cloud)
	c.AddWorkload(cluster.Workload{Name: "web", Replicas: 2, Node: c.NodeName(instances[0])})
	c.AddBudget(cluster.Budget{Workload: "web", MaxUnavailable: "1"})

	pods := c.Client().CoreV1().Pods("default")
	for _, name := range []string{"web-0", "web-1"} {
		err := pods.EvictV1(context.Background(), &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: name}})
		fmt.Println(name, err)
	}
	// Output:
	// web-0 <nil>
	// web-1 Cannot evict pod as it would violate the pod's disruption budget.
}
