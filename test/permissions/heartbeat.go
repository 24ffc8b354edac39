package permissions

import (
	"context"
	"errors"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/heartbeat"
)

func heartbeatUses() []Use {
	return []Use{
		{Name: "heartbeat/hold", Needs: []string{"heartbeat.Hold", "heartbeat.ReadHooks"}, Run: func(w *World) { hold(w, 0) }},
		{Name: "heartbeat/known timeout", Needs: []string{"heartbeat.Hold"}, Run: func(w *World) { hold(w, time.Minute) }},
	}
}

// hooked adds a group of four with the terminate hook "drain".
func (w *World) hooked() []string {
	return w.group(belaytest.Group{Desired: 4, Hooks: []belaytest.Hook{{Name: "drain", Timeout: time.Minute}}})
}

func hold(w *World, hookTimeout time.Duration) {
	ids, keeper := w.hooked(), heartbeat.New(w.autoScaling())
	for i, failure := range []error{nil, errors.New("the work failed")} {
		w.Cloud.ScaleIn(ids[i])
		err := keeper.Hold(w.T.Context(), heartbeat.Action{Group: "web", Hook: "drain", InstanceID: ids[i]}, func(context.Context) error {
			time.Sleep(3 * time.Minute)
			return failure
		}, func(o *heartbeat.HoldOptions) { o.HookTimeout, o.FailureResult = hookTimeout, heartbeat.Abandon })
		require.ErrorIs(w.T, err, failure)
		require.Equal(w.T, belaytest.ActionCompleted, w.Cloud.LifecycleActions()[i].State)
	}
}
