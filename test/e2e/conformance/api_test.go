package conformance

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/test/e2e/stack"
)

func (w *world) patchNode(style types.PatchType, format string, args ...any) error {
	_, err := w.nodes.Patch(w.t.Context(), w.node, style, fmt.Appendf(nil, format, args...), metav1.PatchOptions{})
	return err
}

func (w *world) patchPod(name, patch string) {
	_, err := w.pods.Patch(w.t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	require.NoError(w.t, err)
}

func apiScenarios() []scenario {
	const merge, strategic, json = types.MergePatchType, types.StrategicMergePatchType, types.JSONPatchType
	return []scenario{
		{name: "a patch is conditional on version and UID", run: func(t *testing.T, w *world) {
			const patch = `{"metadata":{"resourceVersion":%q,"annotations":{"a":%q}}}`
			version := w.getNode().ResourceVersion
			require.NoError(t, w.patchNode(merge, patch, version, "1"))
			refused(t, w.patchNode(merge, patch, version, "2"), 409, "the object has been modified")
			refused(t, w.patchNode(strategic, patch, version, "2"), 409, "the object has been modified")
			refused(t, w.patchNode(merge, `{"metadata":{"uid":"other"}}`), 422, "metadata.uid")
			refused(t, w.patchNode(json, `[{"op":"test","path":"/metadata/annotations/a","value":"2"}]`), 422, "")
			require.NoError(t, w.patchNode(json, `[{"op":"remove","path":"/metadata/annotations/a"}]`))
			require.Empty(t, w.getNode().Annotations)
		}},
		{name: "a patch that changes nothing keeps the version", run: func(t *testing.T, w *world) {
			require.NoError(t, w.patchNode(merge, `{"metadata":{"labels":{"a":"b"}}}`))
			before := w.getNode()
			require.NoError(t, w.patchNode(merge, `{"metadata":{"labels":{"a":"b"}},"status":{"conditions":null}}`))
			_, err := w.nodes.Patch(t.Context(), w.node, merge, []byte(`{"spec":{"unschedulable":true}}`), metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
			require.NoError(t, err)
			require.Equal(t, before, w.getNode())
		}},
		{name: "taints are replaced whole and validated", run: func(t *testing.T, w *world) {
			const taints, taint = `{"spec":{"taints":[%s]}}`, `{"key":"b","effect":"NoSchedule"}`
			require.NoError(t, w.patchNode(strategic, taints, `{"key":"a","effect":"NoSchedule"}`))
			require.NoError(t, w.patchNode(strategic, taints, taint))
			require.Equal(t, []corev1.Taint{{Key: "b", Effect: "NoSchedule"}}, w.getNode().Spec.Taints)
			refused(t, w.patchNode(merge, taints, taint+","+taint), 422, "Duplicate")
			refused(t, w.patchNode(merge, `{"metadata":{"annotations":{"belay:op":""}}}`), 422, "metadata.annotations")
			refused(t, w.patchNode(merge, `{"spec":{"providerID":"other"}}`), 422, "providerID")
			refused(t, w.patchNode(merge, `{`), 400, "")
		}},
		{name: "a lease is claimed by version", run: func(t *testing.T, w *world) {
			ctx, leases := t.Context(), w.api.CoordinationV1().Leases(w.namespace)
			fresh := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: "lock"}}
			lease, err := leases.Create(ctx, fresh, metav1.CreateOptions{})
			require.NoError(t, err)
			_, err = leases.Create(ctx, fresh, metav1.CreateOptions{})
			refused(t, err, 409, "already exists")
			_, err = leases.Update(ctx, fresh, metav1.UpdateOptions{})
			refused(t, err, 422, "must be specified for an update")
			lease.Spec.HolderIdentity = new("me")
			_, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
			require.NoError(t, err)
			_, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
			refused(t, err, 409, "the object has been modified")
			refused(t, leases.Delete(ctx, "lock", *metav1.NewRVDeletionPrecondition(lease.ResourceVersion)), 409, "ResourceVersion in")
			require.NoError(t, leases.Delete(ctx, "lock", *metav1.NewPreconditionDeleteOptions(string(lease.UID))))
			_, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
			refused(t, err, 409, "UID in")
		}},
		{name: "an event about a node belongs in the default namespace", run: func(t *testing.T, w *world) {
			event := &corev1.Event{ObjectMeta: metav1.ObjectMeta{GenerateName: "drain-"}, InvolvedObject: corev1.ObjectReference{Kind: "Node", Name: w.node}}
			_, err := w.api.CoreV1().Events(w.namespace).Create(t.Context(), event, metav1.CreateOptions{})
			refused(t, err, 422, "does not match event.namespace")
			_, err = w.api.CoreV1().Events("default").Create(t.Context(), event, metav1.CreateOptions{})
			require.NoError(t, err)
		}},
		{name: "a grace period only shortens", run: func(t *testing.T, w *world) {
			w.run(cluster.Workload{Name: "web", StopTime: never})
			for _, step := range []struct{ ask, get int64 }{{600, 600}, {900, 600}, {300, 300}} {
				require.NoError(t, w.pods.Delete(t.Context(), "web-0", *metav1.NewDeleteOptions(step.ask)))
				require.Equal(t, step.get, *w.pod("web-0").DeletionGracePeriodSeconds)
			}
			refused(t, w.pods.Delete(t.Context(), "web-0", *metav1.NewPreconditionDeleteOptions("other")), 409, "UID in")
			require.NoError(t, w.pods.Delete(t.Context(), "web-0", *metav1.NewDeleteOptions(0)))
			require.Nil(t, w.pod("web-0"))
		}},
		{name: "a finalizer holds a stopped pod", run: func(t *testing.T, w *world) {
			w.run(cluster.Workload{Name: "web", Edit: withFinalizer})
			require.NoError(t, w.evict("web-0", nil))
			stack.Await(t, "the pod to stop", func() bool { return *w.pod("web-0").DeletionGracePeriodSeconds == 0 })
			w.patchPod("web-0", `{"metadata":{"finalizers":null}}`)
			require.Nil(t, w.pod("web-0"))
		}},
		{name: "a list selects, and its pages are of one moment", run: func(t *testing.T, w *world) {
			w.run(cluster.Workload{Name: "a", Kind: cluster.Unmanaged, Replicas: 2})
			w.run(cluster.Workload{Name: "b", Kind: cluster.Unmanaged, State: cluster.Succeeded})
			require.Equal(t, []string{"b-0"}, w.list(metav1.ListOptions{LabelSelector: "app notin (a)"}))
			require.Equal(t, []string{"a-0", "a-1"}, w.list(metav1.ListOptions{FieldSelector: "status.phase!=Succeeded,spec.nodeName=" + w.node}))
			_, err := w.pods.List(t.Context(), metav1.ListOptions{FieldSelector: "spec.priority=1"})
			refused(t, err, 400, "field label not supported: spec.priority")
			_, err = w.nodes.List(t.Context(), metav1.ListOptions{FieldSelector: "spec.providerID=x"})
			refused(t, err, 400, "field label not supported: spec.providerID")

			page, err := w.pods.List(t.Context(), metav1.ListOptions{Limit: 2})
			require.NoError(t, err)
			require.NoError(t, w.evict("b-0", nil))
			require.Equal(t, []string{"b-0"}, w.list(metav1.ListOptions{Limit: 2, Continue: page.Continue}))
		}},
		{name: "a watch resumes from a version, and follows its selector", run: func(t *testing.T, w *world) {
			w.run(cluster.Workload{Name: "web", Kind: cluster.Unmanaged})
			version := w.pod("web-0").ResourceVersion
			for _, label := range []string{`"in"`, `"still"`, `null`} {
				w.patchPod("web-0", `{"metadata":{"labels":{"x":`+label+`}}}`)
			}
			stream, err := w.pods.Watch(t.Context(), metav1.ListOptions{ResourceVersion: version, LabelSelector: "x", TimeoutSeconds: new(int64(3))})
			require.NoError(t, err)
			defer stream.Stop()
			var seen []string
			for event := range stream.ResultChan() {
				seen = append(seen, string(event.Type)+" "+event.Object.(*corev1.Pod).Labels["x"])
			}
			require.Equal(t, []string{"ADDED in", "MODIFIED still", "DELETED still"}, seen)
		}},
		{name: "a watch with no version begins with what exists", run: func(t *testing.T, w *world) {
			stream, err := w.nodes.Watch(t.Context(), metav1.ListOptions{FieldSelector: "metadata.name=" + w.node})
			require.NoError(t, err)
			defer stream.Stop()
			require.Equal(t, watch.Added, (<-stream.ResultChan()).Type)
			require.NoError(t, w.nodes.Delete(t.Context(), w.spare, metav1.DeleteOptions{}))
			require.NoError(t, w.nodes.Delete(t.Context(), w.node, metav1.DeleteOptions{}))
			event := <-stream.ResultChan()
			require.Equal(t, watch.Deleted, event.Type)
			require.Equal(t, w.node, event.Object.(*corev1.Node).Name)
		}},
	}
}
