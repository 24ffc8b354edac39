package mark_test

import (
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/mark"
)

const op mark.Op = "create"

// golden returns marks as a release has stored them. The file must never change.
func golden(tb testing.TB) []string {
	tb.Helper()
	data, err := os.ReadFile("testdata/v1.golden")
	require.NoError(tb, err)
	return strings.Fields(string(data))
}

func TestStoredMarksAreReadWholeAndWrittenAlike(t *testing.T) {
	plain := mark.Mark{Op: op, Attempt: "k3j5h2g7f4d6s2a7", Deadline: time.Date(2000, 1, 1, 1, 0, 0, 0, time.UTC)}
	want := []mark.Mark{plain, plain.Hold(), plain.With("keep", "true").With("later", "A+b-c.d_e@f").With("empty", "")}
	require.Len(t, golden(t), len(want))
	for i, text := range golden(t) {
		got, err := mark.Parse(op, text+"\r\n")
		require.NoError(t, err)
		require.Equal(t, want[i], got)
		require.Equal(t, text, want[i].String())
	}
	require.Equal(t, "2c70e12b7a0646f92279f427c7b38e73", mark.Digest("key"))
}

func TestMarkIsAbandonedOnlyPastItsDeadlineAndTheSkew(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := mark.New(op, time.Hour)
		state := func(m mark.Mark) belay.MarkState {
			_, described := mark.Read(op, map[string]string{op.Tag(): m.String()}, op.Tag())
			return described.State
		}
		time.Sleep(time.Hour)
		require.False(t, m.Expired())
		time.Sleep(mark.Skew)
		require.True(t, m.Expired())
		require.Equal(t, belay.MarkLive, state(m))
		time.Sleep(2 * time.Second)
		require.Equal(t, belay.MarkAbandoned, state(m))
		require.Equal(t, belay.MarkHeld, state(m.Hold()))
		require.NotEqual(t, m.Attempt, mark.New(op, time.Hour).Attempt)
	})
}

func TestDamagedAndNewerMarksAreRefused(t *testing.T) {
	const good = "v1:op=create:attempt=a:until=held"
	for _, text := range []string{
		"", "yes", "v0" + good[2:], "v1", "v1:op=cordon:attempt=a:until=held", "v1:op=create:attempt=:until=held",
		"v1:op=create:attempt=a", "v1:op=create:attempt=a:until=tomorrow", "v1:op=create:attempt=a:until=00010101T000000Z",
		good + ":attempt=b", good + ":x", good + ":x=$(y)", good + ":x=" + strings.Repeat("y", 256),
	} {
		_, err := mark.Parse(op, text)
		require.ErrorIs(t, err, mark.ErrUnreadable, text)
	}
	_, err := mark.Parse(op, "v2:{any: thing}")
	require.ErrorIs(t, err, mark.ErrNewer)
}

func FuzzParse(f *testing.F) {
	for _, text := range golden(f) {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		m, err := mark.Parse(op, text)
		if err != nil {
			require.Zero(t, m)
			return
		}
		require.Regexp(t, `^[A-Za-z0-9+=._:@-]{1,256}$`, m.String())
		again, err := mark.Parse(op, m.String())
		require.NoError(t, err)
		require.Equal(t, m, again)
	})
}
