package nodegroup_test

import (
	"encoding/json"
	"os"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/nodegroup"
)

// crash kills a create just after EKS has accepted it.
func (w world) crash(opts ...func(*nodegroup.CreateOptions)) {
	w.Inject(belaytest.CrashAfter(create).Once())
	require.Error(w.t, w.restarted().create(opts...))
}

func (w world) recover(opts ...func(*nodegroup.DeleteOptions)) error {
	before := len(w.Nodegroups())
	recovery, err := w.Recover(w.t.Context(), "prod", "gpu", opts...)
	require.Equal(w.t, len(w.Nodegroups()) < before, recovery.Deleted)
	return err
}

func TestRecoverDeletesAFailedGroupOnceItsMarkIsAbandoned(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		w.failCreate()
		w.crash()
		time.Sleep(time.Hour)
		requireNothingChanged(t, w.recover(), belay.ErrConflict)

		time.Sleep(5 * time.Minute)

		require.NoError(t, w.recover())
		require.Empty(t, w.Nodegroups())
		require.NoError(t, w.recover())
	})
}

func TestRecoverLeavesEveryOtherGroup(t *testing.T) {
	failedWith := func(tags map[string]string) func(world) {
		return func(w world) {
			w.AddNodegroup(belaytest.Nodegroup{Cluster: "prod", Name: "gpu", Status: types.NodegroupStatusCreateFailed, Tags: tags})
		}
	}
	for name, c := range map[string]struct {
		arrange func(world)
		says    string
	}{
		"active":   {func(w world) { w.crash() }, "ACTIVE"},
		"kept":     {func(w world) { w.failCreate(); w.crash(keep) }, "held"},
		"damaged":  {failedWith(map[string]string{"belay:create": "v1:nonsense"}), "unreadable"},
		"newer":    {failedWith(map[string]string{"belay:create": "v2:anything"}), "newer"},
		"unmarked": {failedWith(nil), ""},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, w world) {
				c.arrange(w)
				time.Sleep(24 * time.Hour)
				if err := w.recover(); c.says == "" {
					require.NoError(t, err)
				} else {
					require.ErrorContains(t, err, c.says)
				}
				require.Empty(t, w.Calls(remove))
			})
		})
	}
}

// The file holds tags as a release has written them, and must never change.
func TestStoredTagsStayReadable(t *testing.T) {
	data, err := os.ReadFile("testdata/tags.golden")
	require.NoError(t, err)
	var stored map[string]map[string]string
	require.NoError(t, json.Unmarshal(data, &stored))

	simulate(t, func(t *testing.T, w world) {
		w.crash(keyed)
		written := w.only(types.NodegroupStatusCreating).Tags
		require.Equal(t, stored["keyed"]["belay:key"], written["belay:key"])
		require.Regexp(t, `^v1:op=create:attempt=[a-z2-7]{16}:until=20000101T010031Z$`, written["belay:create"])

		time.Sleep(24 * time.Hour)
		for name, want := range map[string]belay.MarkState{"keyed": belay.MarkAbandoned, "to be kept": belay.MarkHeld, "kept": belay.MarkHeld} {
			got := nodegroup.ReadMark(&types.Nodegroup{Status: types.NodegroupStatusCreateFailed, Tags: stored[name]})
			require.Equal(t, want, got.State, name)
		}
	})
}
