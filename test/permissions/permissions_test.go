package permissions_test

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/test/permissions"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestEachUseTakesExactlyItsPermissions(t *testing.T) {
	grants := permissions.Read(t)
	for _, use := range permissions.Uses() {
		t.Run(use.Name, func(t *testing.T) {
			used, denied := map[string]bool{}, map[string]bool{}
			for _, run := range append(use.Slow, use.Run) {
				if run == nil {
					continue
				}
				for _, call := range simulate(t, run, grants.Actions(t, use.Granted()...)) {
					for _, action := range append(call.Needs, call.Action) {
						used[action] = true
					}
					if call.Effect == belaytest.Denied || !grants.AllowsName(call, use.Granted()...) {
						denied[call.Action] = true
					}
				}
			}
			assert.Empty(t, denied, "denied")
			assert.Empty(t, slices.DeleteFunc(grants.Actions(t, use.Needs...), func(action string) bool { return used[action] }), "never used")
		})
	}
}

func TestEachGrantIsNeededAndDocumented(t *testing.T) {
	page, err := os.ReadFile("../../docs/permissions.md")
	require.NoError(t, err)
	needed := map[string]bool{}
	for _, use := range permissions.Uses() {
		for _, name := range use.Needs {
			needed[name] = true
		}
	}
	grants := slices.Collect(maps.Keys(permissions.Read(t)))
	assert.ElementsMatch(t, grants, slices.Collect(maps.Keys(needed)))
	for _, name := range grants {
		assert.True(t, strings.Contains(string(page), "`"+name[strings.Index(name, ".")+1:]+"`"), "the page does not mention %s", name)
	}
}

func TestInventorysRoleReachesNoOtherLease(t *testing.T) {
	grants := permissions.Read(t)
	for _, verb := range []string{"get", "update"} {
		for name, allowed := range map[string]bool{"belay-inventory": true, "kube-scheduler": false} {
			call := belaytest.Call{Action: "kube:" + verb + " leases", Resource: "kube-system/" + name}
			assert.Equal(t, allowed, grants.AllowsName(call, "belay-inventory-lease"), call)
		}
	}
}

func TestPageGivesTheNameOfACyclesLease(t *testing.T) {
	page, err := os.ReadFile("../../docs/permissions.md")
	require.NoError(t, err)
	uses := permissions.Uses()
	surge := uses[slices.IndexFunc(uses, func(u permissions.Use) bool { return u.Name == "cycle/surge" })]
	names := map[string]bool{}
	for _, call := range simulate(t, surge.Run, []string{"*"}) {
		if call.Action == "kube:update leases" {
			names[path.Base(call.Resource)] = true
		}
	}
	name := fmt.Sprintf("belay-cycle-%.16x", sha256.Sum256([]byte("web")))
	assert.Equal(t, map[string]bool{name: true}, names)
	assert.Contains(t, string(page), name)
}

// simulate returns the calls of a run in which only the given actions are allowed.
func simulate(t *testing.T, run func(*permissions.World), allowed []string) (calls []belaytest.Call) {
	synctest.Test(t, func(t *testing.T) {
		cloud := permissions.NewCloud()
		c := cluster.New(cloud, cluster.Strict)
		cloud.Inject(belaytest.AllowOnly(append(allowed, "imds:*")...)) // no policy governs the metadata service
		t.Cleanup(func() { calls = cloud.Calls("*") })                  // after whatever run starts has stopped
		run(&permissions.World{T: t, Cloud: cloud, Cluster: simulated{c}, Namespace: "shop", Client: c.Client(), Admin: c.Admin()})
	})
	return calls
}

type simulated struct{ *cluster.Cluster }

func (s simulated) AddNode(_ testing.TB, name, providerID string, edits ...func(*corev1.Node)) {
	s.Cluster.AddNode(name, append(edits, func(n *corev1.Node) { n.Spec.ProviderID = providerID })...)
}

func (s simulated) AddWorkload(_ testing.TB, w cluster.Workload) []string {
	return s.Cluster.AddWorkload(w)
}

func (s simulated) AddBudget(_ testing.TB, b cluster.Budget) { s.Cluster.AddBudget(b) }
