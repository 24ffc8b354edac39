package cycle_test

import (
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/asg"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/cycle"
)

func groupMark(w *world) cycle.Mark {
	return cycle.ReadGroupMark(asg.Group{Name: group, Tags: w.Group(group).Tags})
}

func instanceMark(t *testing.T, w *world, id string) cycle.Mark {
	out, err := ec2.NewFromConfig(w.Config()).DescribeInstances(t.Context(), &ec2.DescribeInstancesInput{InstanceIds: []string{id}})
	require.NoError(t, err)
	return cycle.ReadInstanceMark(out.Reservations[0].Instances[0])
}

func (w *world) lease(t *testing.T) *coordinationv1.Lease {
	leases, err := w.cluster.Admin().CoordinationV1().Leases("kube-system").List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	return &leases.Items[0]
}

func (w *world) setNote(t *testing.T, note string) {
	lease := w.lease(t)
	lease.Annotations["belay/note"] = note
	_, err := w.cluster.Admin().CoordinationV1().Leases("kube-system").Update(t.Context(), lease, metav1.UpdateOptions{})
	require.NoError(t, err)
}

// The golden file is what a cycle had stored when it died, just after a detach.
func TestStoredFormatIsWrittenAndRecoveredAsRecorded(t *testing.T) {
	golden, err := os.ReadFile("testdata/marks-v1.golden")
	require.NoError(t, err)
	inWorld(t, belaytest.Group{Desired: 2, Max: 2, Protect: true}, func(t *testing.T, w *world) {
		w.crash(belaytest.CrashAfter(detach), detaching, raising, keyed)
		stored := strings.Join([]string{
			w.Group(group).Tags["belay:cycle"], w.Instance(w.old[0]).Tags["belay:cycle"],
			w.cluster.Node(w.name(0)).Annotations["belay/cycle"], w.lease(t).Name, w.lease(t).Annotations["belay/note"], "",
		}, "\n")
		varying := regexp.MustCompile(`attempt[=":]+\w+|2000[-\d]+T[\d:.]+Z`)
		require.Equal(t, varying.ReplaceAllString(string(golden), ""), varying.ReplaceAllString(stored, ""))

		m := groupMark(w)
		require.Equal(t, [2]int{2, 3}, [2]int{m.OldMax, m.RaisedMax})
		require.True(t, cycle.ReadNodeMark(w.cluster.Node(w.name(0))).OfGroup(group))
		require.False(t, cycle.ReadNodeMark(w.cluster.Node(w.name(0))).OfGroup("other"))
		_, err = w.Undo(t.Context(), group, keyed)
		require.NoError(t, err)
		w.requireTidy()
	})
}

func TestStoredReasonForASkipIsReportedAsItsMessage(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world) {
		w.crash(belaytest.CrashAfter(detach), detaching)
		w.setNote(t, `{"version":1,"group":"workers","attempt":"a","batchSize":1,"phase":"held","skipped":[{"instanceID":"i-1","reason":"it has no Node"}]}`)
		status, err := w.Inspect(t.Context(), group)
		require.NoError(t, err)
		require.Equal(t, []cycle.Node{{InstanceID: "i-1", Message: "it has no Node"}}, status.Skipped)
	})
}

func TestDamagedOrNewerRecordIsReportedAndLeftAlone(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world) {
		w.crash(belaytest.CrashAfter(detach), detaching)
		time.Sleep(time.Hour)
		for _, note := range []string{"{", `{"version":2}`, `{"version":1,"group":"workers","attempt":"a","batchSize":1,"phase":"running","batch":{"old":[null]}}`} {
			w.setNote(t, note)
			status, err := w.Inspect(t.Context(), group)
			require.NoError(t, err)
			require.Equal(t, belay.MarkUnreadable, status.Mark.State)
			_, err = w.Recover(t.Context(), group)
			require.ErrorIs(t, err, belay.ErrConflict)
		}
		require.Empty(t, w.Calls(attach))
	})
}

func TestRecoveryWithoutTheRecordGoesByAbandonedMarks(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 1, Max: 1, Protect: true}, func(t *testing.T, w *world) {
		w.crash(belaytest.Crash(evict), detaching, raising)
		w.UpdateGroup(group, func(g *belaytest.Group) { g.Protect = false })
		require.NoError(t, w.cluster.Admin().CoordinationV1().Leases("kube-system").Delete(t.Context(), w.lease(t).Name, metav1.DeleteOptions{}))
		_, err := w.Recover(t.Context(), group)
		require.ErrorContains(t, err, "live, not abandoned")

		time.Sleep(8 * time.Minute)
		_, err = w.Recover(t.Context(), group)
		require.Equal(t, []belay.Kind{belay.KindCapacity, belay.KindMaxSize}, leftKinds(err))
		w.requireNoMarks()
		require.Equal(t, w.old, w.survivors())
		require.True(t, w.Instance(w.old[0]).Protected)
	})
}

func TestRecoveryWithoutTheRecordNamesAnInstanceWithNoNode(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world) {
		w.crash(belaytest.CrashAfter(detach), detaching)
		w.setNote(t, "")
		w.outside(func() { w.cluster.DeleteNode(w.name(0)) })
		time.Sleep(8 * time.Minute)
		_, err := w.Recover(t.Context(), group)
		require.Equal(t, []belay.Kind{belay.KindInstance}, leftKinds(err))
		require.Empty(t, w.Calls(attach))
	})
}

func TestForgedMarkAttachesNothing(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world) {
		_, err := w.Recover(t.Context(), group)
		require.NoError(t, err)
		w.AddInstance(map[string]string{"belay:cycle": "v1:op=cycle:attempt=a:until=19990101T000000Z", cycle.GroupTag: group})
		_, err = w.Recover(t.Context(), group)
		require.ErrorIs(t, err, belay.ErrConflict)
		w.requireUnchanged()
	})
}

func TestReadersBearMissingAndDamagedMarks(t *testing.T) {
	const held = "v1:op=cycle:attempt=a:until=held"
	require.Zero(t, cycle.ReadNodeMark(nil))
	require.Zero(t, cycle.ReadGroupMark(asg.Group{}))
	require.Zero(t, cycle.ReadInstanceMark(ec2types.Instance{Tags: []ec2types.Tag{{}}}))
	for _, m := range []cycle.Mark{
		cycle.ReadGroupMark(asg.Group{Tags: map[string]string{"belay:cycle": held + ":max=-1:raised=3"}}),
		cycle.ReadGroupMark(asg.Group{Tags: map[string]string{"belay:cycle": "v2:new"}}),
		cycle.ReadInstanceMark(ec2types.Instance{Tags: []ec2types.Tag{{Key: aws.String("belay:cycle"), Value: aws.String(held)}}}),
	} {
		require.Equal(t, belay.MarkUnreadable, m.State)
	}
}

func TestStoredSurplusIsNamed(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world) {
		w.crash(belaytest.Crash(resize))
		w.setNote(t, `{"version":1,"group":"workers","attempt":"a","batchSize":1,"phase":"held","surplus":2}`)
		time.Sleep(time.Hour)
		_, err := w.Undo(t.Context(), group)
		require.ErrorContains(t, err, "left the desired size 2 higher")
	})
}

// The golden file has a guard that replaced the value "false", and the mark of a taint.
func TestStoredMarksOfANodeAreUndone(t *testing.T) {
	golden, err := os.ReadFile("testdata/node-marks.golden")
	require.NoError(t, err)
	inWorld(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world) {
		w.cluster.EditNode(w.name(0), func(n *corev1.Node) {
			n.Annotations = map[string]string{guardKey: "true"}
			n.Spec.Taints = []corev1.Taint{{Key: "belay/to-be-replaced", Effect: corev1.TaintEffectPreferNoSchedule}}
			for line := range strings.FieldsSeq(string(golden)) {
				key, value, _ := strings.Cut(line, "=")
				n.Annotations[key] = value
			}
		})
		_, err := w.Undo(t.Context(), group)
		require.NoError(t, err)
		require.Equal(t, map[string]string{guardKey: "false"}, w.cluster.Node(w.name(0)).Annotations)
		require.Empty(t, w.cluster.Node(w.name(0)).Spec.Taints)
	})
}
