package drain

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/mark"
)

func TestProgressMatchesTheGoldenFile(t *testing.T) {
	golden, err := os.ReadFile("testdata/progress.golden")
	require.NoError(t, err)
	m, err := parseCordonMark(string(golden))
	require.NoError(t, err)
	require.Equal(t, progress{empty: m.since.Add(time.Minute), late: m.since.Add(5 * time.Second)}, m.progress)
	require.Equal(t, string(golden), m.String()+"\n")
}

func FuzzCordonMark(f *testing.F) {
	for _, name := range []string{"testdata/marks.golden", "testdata/ranks.golden", "testdata/progress.golden"} {
		golden, err := os.ReadFile(name)
		require.NoError(f, err)
		for text := range strings.FieldsSeq(string(golden)) {
			f.Add(text)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		node := &corev1.Node{Spec: corev1.NodeSpec{Unschedulable: true}}
		node.Annotations = map[string]string{opCordon.Annotation(): text}
		found, err := readCordonMark(node)
		require.Equal(t, err != nil, ReadMark(node).State == belay.MarkUnreadable)
		if err != nil {
			require.Nil(t, found)
			return
		}
		if written := found.String(); len(written) <= 256 { // it may spell out an empty field that text leaves out
			again, err := parseCordonMark(written)
			require.NoError(t, err)
			require.Equal(t, found, again)
		}

		// Whatever a removal finds, the longest mark that it writes over it can be read, and so can what it gives back.
		options := &settings{DrainOptions: DrainOptions{Key: "k", Taint: true, ExcludeFromLoadBalancers: true, ExpireAfter: time.Hour}}
		c := cordoner{options: options, attempt: mark.New(opCordon, 0).Attempt}
		ours := c.takeOver(node, found, deadlineIn(time.Hour)).mark
		ours.progress = progress{time.Now(), time.Now()}
		ours, err = parseCordonMark(ours.String())
		require.NoError(t, err)
		if ours.advice != nil {
			_, err = parseCordonMark(ours.advice.String())
			require.NoError(t, err)
		}
	})
}
