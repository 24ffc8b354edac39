package belay_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
)

func leaving(id string, cause error) *belay.Error {
	return &belay.Error{Op: "op " + id, Cause: cause, Left: []belay.Leftover{{
		Resource: belay.Resource{Kind: belay.KindInstance, ID: id}, State: belay.LeftFailed,
		Reason: errclass.Transient(errors.New("refused"), belay.ErrDenied), Remedy: "fix " + id,
	}}}
}

func ids(left []belay.Leftover) (ids []string) {
	for _, l := range left {
		ids = append(ids, l.Resource.ID)
	}
	return ids
}

func TestErrorReadsCauseThenUndoneThenLeft(t *testing.T) {
	err := leaving("i-1", errors.New("boom"))
	err.Undone = []belay.Resource{{Kind: belay.KindNodegroup, Scope: "prod", ID: "gpu"}, {Kind: belay.KindCordon, ID: "n1"}}
	require.EqualError(t, err, "op i-1: boom; undone: node group prod/gpu, cordon n1; refused; left: instance i-1 (fix i-1)")
	require.EqualError(t, &belay.Error{Op: "op"}, "op")
}

func TestAFailureToUndoNeverPassesForTheCause(t *testing.T) {
	err := leaving("i-1", belay.ErrExists)
	require.ErrorIs(t, err, belay.ErrExists)
	require.NotErrorIs(t, err, belay.ErrDenied)
	require.False(t, belay.Retryable(err))
}

func TestLeftoversAreFoundThroughWrappedAndJoinedErrors(t *testing.T) {
	err := fmt.Errorf("task: %w", errors.Join(leaving("a", fmt.Errorf("inner: %w", leaving("b", nil))), errors.New("other"), leaving("c", nil)))
	require.Equal(t, []string{"a", "b", "c"}, ids(belay.Leftovers(err)))
	require.Empty(t, belay.Leftovers(nil))
	require.Empty(t, belay.Leftovers((*belay.Error)(nil)))
}

func TestOutermostVerdictOnRetryingWins(t *testing.T) {
	transient := errclass.Transient(errors.New("throttled"))
	require.True(t, belay.Retryable(fmt.Errorf("waiting: %w", transient)))
	require.False(t, belay.Retryable(errclass.Final(transient)))
	require.False(t, belay.Retryable(errors.New("a bug")))
	require.False(t, belay.Retryable(nil))
}

func TestCodeNamesTheClassOfTheCauseBeforeAndAfterJSON(t *testing.T) {
	require.Empty(t, belay.Code(nil))
	for code, cause := range map[string]error{
		"Canceled": errors.Join(belay.ErrConflict, context.Canceled), "Timeout": errors.Join(belay.ErrNotFound, belay.ErrTimeout),
		"Denied": belay.ErrDenied, "Invalid": belay.ErrInvalid, "Exists": belay.ErrExists,
		"NotFound": belay.ErrNotFound, "Conflict": belay.ErrConflict, "Failed": errors.New("a bug"),
	} {
		err := leaving("i-1", cause)
		require.Equal(t, code, belay.Code(err))
		data, _ := json.Marshal(err)
		require.NoError(t, json.Unmarshal(data, err))
		require.Equal(t, code, belay.Code(err))
	}
}

func TestErrorSurvivesJSON(t *testing.T) {
	sent := leaving("i-1", errclass.Transient(errors.New("too slow"), belay.ErrTimeout))
	data, err := json.Marshal(sent)
	require.NoError(t, err)
	require.JSONEq(t, `{"op": "op i-1", "cause": {"message": "too slow", "classes": ["Timeout"], "retryable": true},
		"left": [{"resource": {"kind": "instance", "id": "i-1"}, "state": "failed", "remedy": "fix i-1",
			"reason": {"message": "refused", "classes": ["Denied"], "retryable": true}}]}`, string(data))

	var got *belay.Error
	require.NoError(t, json.Unmarshal(data, &got))
	require.EqualError(t, got, sent.Error())
	require.ErrorIs(t, got, belay.ErrTimeout)
	require.NotErrorIs(t, got, belay.ErrDenied)
	require.True(t, belay.Retryable(got))

	data, err = json.Marshal(leaving("a", leaving("b", nil)))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &got))
	require.Equal(t, []string{"a", "b"}, ids(belay.Leftovers(got)))
}

func TestEventSurvivesJSONWithoutItsDetail(t *testing.T) {
	node := belay.Resource{Kind: belay.KindNode, ID: "n1"}
	sent := belay.Event{Op: "drain node", Step: belay.StepRetry, Resource: node, Message: "again", Done: 1, Total: 3, Err: belay.ErrConflict, Detail: node}
	data, err := json.Marshal(sent)
	require.NoError(t, err)
	require.Contains(t, string(data), `"detail":{`)
	var got belay.Event
	require.NoError(t, json.Unmarshal(data, &got))
	require.Equal(t, "node n1: again (1/3): conflict", got.String())
	require.ErrorIs(t, got.Err, belay.ErrConflict)
}
