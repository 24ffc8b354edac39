package cluster

import (
	"cmp"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// delete begins an object's deletion, or shortens it, and returns the object as it then is.
func (c *Cluster) delete(t *table, old object, options metav1.DeleteOptions, dryRun bool) (object, error) {
	if err := checkPreconditions(t, old, options.Preconditions); err != nil {
		return nil, err
	}
	grace, began := gracePeriod(old, options.GracePeriodSeconds), now()
	if was := old.GetDeletionGracePeriodSeconds(); old.GetDeletionTimestamp() != nil && was != nil {
		if options.GracePeriodSeconds == nil || grace >= *was {
			return old, nil
		}
		began = old.GetDeletionTimestamp().Add(-seconds(*was))
	}
	o := clone(old)
	o.SetDeletionTimestamp(&metav1.Time{Time: began.Add(seconds(grace))})
	o.SetDeletionGracePeriodSeconds(&grace)
	if ns, ok := o.(*corev1.Namespace); ok {
		ns.Status.Phase = corev1.NamespaceTerminating
	}
	if !dryRun {
		c.save(t, o)
	}
	return o, nil
}

// discard deletes a current object for a controller. Its finalizers still hold it.
func (c *Cluster) discard(t *table, o object, grace *int64) {
	must(c.delete(t, o, metav1.DeleteOptions{GracePeriodSeconds: grace}, false))
}

// save stores an object, or removes it if it is being deleted and nothing holds it.
func (c *Cluster) save(t *table, o object) {
	grace := o.GetDeletionGracePeriodSeconds()
	if o.GetDeletionTimestamp() == nil || len(o.GetFinalizers()) > 0 || (grace != nil && *grace > 0) || t == c.namespaces {
		c.put(t, o)
		return
	}
	c.remove(t, o)
}

func checkPreconditions(t *table, o object, p *metav1.Preconditions) error {
	var what, want, have string
	switch {
	case p != nil && p.UID != nil && *p.UID != o.GetUID():
		what, want, have = "UID", string(*p.UID), string(o.GetUID())
	case p != nil && p.ResourceVersion != nil && *p.ResourceVersion != o.GetResourceVersion():
		what, want, have = "ResourceVersion", *p.ResourceVersion, o.GetResourceVersion()
	default:
		return nil
	}
	return apierrors.NewConflict(schema.GroupResource{Group: t.gvk.Group, Resource: t.gvk.Kind}, o.GetName(),
		fmt.Errorf("the %s in the precondition (%s) does not match the %[1]s in record (%[3]s)", what, want, have))
}

// gracePeriod returns how many seconds an object gets. Only a pod that may be running gets any.
func gracePeriod(o object, asked *int64) int64 {
	pod, ok := o.(*corev1.Pod)
	if !ok || pod.Spec.NodeName == "" || (finished(pod) && pod.DeletionTimestamp == nil) {
		return 0
	}
	if grace := *cmp.Or(asked, pod.Spec.TerminationGracePeriodSeconds, new(int64)); grace >= 0 {
		return grace
	}
	return 1
}

func seconds(n int64) time.Duration { return time.Duration(n) * time.Second }
