package engine

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay/belay/internal/mark"
)

// The golden file has a record with every field that was added to the first format, and the same compressed.
func TestStoredRecordsAreReadWhole(t *testing.T) {
	golden, err := os.ReadFile("testdata/records.golden")
	require.NoError(t, err)
	plain, packed, _ := strings.Cut(strings.TrimSpace(string(golden)), "\n")
	for _, note := range []string{plain, packed} {
		r, err := parseRecord("g", note)
		require.NoError(t, err)
		require.JSONEq(t, plain, r.String())
	}
	_, err = parseRecord("g", packed[:len(packed)/2])
	require.ErrorIs(t, err, mark.ErrUnreadable)
}

func TestRecordThatOutgrowsItsLimitStillFits(t *testing.T) {
	r := &Record{Version: recordVersion, Group: "g", Attempt: "a", BatchSize: 1, Phase: phaseRunning}
	for i := range 6000 {
		r.Todo = append(r.Todo, Node{InstanceID: "i-" + mark.Digest(fmt.Sprint(i))[:17], Name: fmt.Sprintf("ip-10-0-%d-%d.ec2.internal", i/256, i%256)})
	}
	require.Less(t, len(r.String()), recordLimit)
	read, err := parseRecord("g", r.String())
	require.NoError(t, err)
	require.Equal(t, r, read)
}
