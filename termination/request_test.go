package termination_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
)

func TestCredentialsThatNeverRefreshFailRunAtTheStart(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.Inject(belaytest.Expire("*"))
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
		defer cancel()
		err := w.replica(nil).Run(ctx)
		require.ErrorIs(t, err, belay.ErrDenied)
		require.ErrorContains(t, err, "credentials have expired")
	})
}
