package kube_test

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/termination"
	"github.com/belay/belay/termination/kube"
)

func TestNotificationSurvivesJSON(t *testing.T) {
	const common = `"reason": "DrainFailed", "node": "a", "dryRun": true, "notice": {"kind": "spot", "instanceID": "i-1", "time": "1970-01-01T00:00:00Z"}`
	for want, cause := range map[string]error{
		`{` + common + `}`: nil,
		`{` + common + `, "error": {"message": "slow", "classes": ["Timeout"], "retryable": true}}`: errclass.New("slow", true, belay.ErrTimeout),
	} {
		notice := termination.Notice{Kind: termination.KindSpot, InstanceID: "i-1", Time: time.Unix(0, 0).UTC()}
		n := kube.Notification{Reason: kube.ReasonDrainFailed, Node: "a", Notice: notice, Err: cause, DryRun: true}
		data, err := json.Marshal(n)
		require.NoError(t, err)
		require.JSONEq(t, want, string(data))

		var back kube.Notification
		require.NoError(t, json.Unmarshal(data, &back))
		require.Equal(t, n.String(), back.String())
		require.Equal(t, notice, back.Notice)
		require.Equal(t, belay.Code(cause), belay.Code(back.Err))
		require.Equal(t, belay.Retryable(cause), belay.Retryable(back.Err))
	}
}
