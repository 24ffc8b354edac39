package inventory_test

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/inventory"
)

// Each kind of call in a repair gets each fault once.
func TestEveryRequestOutlivesAHangExpiredCredentialsOrABusyGroup(t *testing.T) {
	repair := func(t *testing.T, w *world, faults ...belaytest.Fault) (actions []string) {
		w.leaky("workers", owned("prod"))
		w.AddNodegroup(belaytest.Nodegroup{Cluster: "prod", Name: "gpu"})
		w.AddGroup(belaytest.Group{Name: "hooked", Tags: owned("prod"), Hooks: []belaytest.Hook{{Name: "h", Transition: belaytest.Launching}}})
		w.ScaleOut("hooked")
		time.Sleep(2 * time.Minute)
		w.Inject(faults...)
		began, before := time.Now(), len(w.Calls("*"))
		require.Equal(t, 3, outcomes(w.repair())[inventory.OutcomeRepaired])
		require.Less(t, time.Since(began), 6*time.Minute)
		for _, call := range w.Calls("*")[before:] {
			actions = append(actions, call.Action)
		}
		return slices.Compact(slices.Sorted(slices.Values(actions)))
	}
	var actions []string
	inWorld(t, func(t *testing.T, w *world) { actions = repair(t, w) })
	for _, action := range actions {
		for name, fault := range map[string]belaytest.Fault{"hangs": belaytest.Hang(action), "has expired": belaytest.Expire(action)} {
			inCase(t, action+" "+name, func(t *testing.T, w *world) { repair(t, w, fault.Once()) })
		}
	}
	inCase(t, "busy", func(t *testing.T, w *world) { repair(t, w, belaytest.Busy("*").Once()) })
}

func TestLeaseOfAHolderWithASlowClockIsNotTaken(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.deleteNodes(w.workers(2)[0])
		const behind = 100 * time.Second
		leases := w.kube.ClientFor(w.NewProcess()).CoordinationV1().Leases("kube-system")
		held, err := leases.Create(t.Context(), &coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{Name: "belay-inventory"},
			Spec: coordinationv1.LeaseSpec{
				HolderIdentity: aws.String("other"), LeaseDurationSeconds: aws.Int32(120),
				RenewTime: &metav1.MicroTime{Time: time.Now().Add(-30*time.Second - behind)},
			},
		}, metav1.CreateOptions{})
		require.NoError(t, err)

		var holder sync.WaitGroup
		defer holder.Wait()
		holder.Go(func() {
			time.Sleep(10 * time.Second)
			held.Spec.RenewTime.Time = time.Now().Add(-behind)
			_, err := leases.Update(t.Context(), held, metav1.UpdateOptions{})
			assert.NoError(t, err)
		})
		_, err = w.manager().Repair(t.Context(), everything)
		require.ErrorIs(t, err, belay.ErrConflict)
		require.True(t, belay.Retryable(err))
		require.Empty(t, w.writes(time.Time{}))
	})
}
