package cluster

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// namespaceDelay is how long the real controller waits before it empties a namespace.
const namespaceDelay = 5 * time.Second

// DeleteNamespace makes a namespace terminating: evictions and creations in it
// are refused at once, and its pods are deleted 5 s later.
func (c *Cluster) DeleteNamespace(name string) {
	c.lock()
	defer c.unlock()
	c.discard(c.namespaces, mustGet[*corev1.Namespace](c.namespaces, name), nil)
}

func (c *Cluster) ensureNamespace(name string) {
	if c.namespaces.byKey[name] == nil {
		must(c.insert(c.namespaces, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, false))
	}
}

// active reports whether things can be created in a namespace.
func (c *Cluster) active(namespace string) bool {
	ns := c.namespaces.byKey[namespace]
	return ns != nil && ns.GetDeletionTimestamp() == nil
}

// admit refuses a creation, which an eviction is too, in a namespace that is not active.
func (c *Cluster) admit(r *request) error {
	if !r.table.namespaced || c.active(r.namespace) {
		return nil
	}
	if c.namespaces.byKey[r.namespace] == nil {
		return apierrors.NewNotFound(c.namespaces.groupResource(), r.namespace)
	}
	name := r.name
	if r.object != nil {
		name = r.object.GetName()
	}
	err := apierrors.NewForbidden(r.table.groupResource(), name,
		fmt.Errorf("unable to create new content in namespace %s because it is being terminated", r.namespace))
	err.ErrStatus.Details.Causes = []metav1.StatusCause{{
		Type: corev1.NamespaceTerminatingCause, Field: "metadata.namespace",
		Message: fmt.Sprintf("namespace %s is being terminated", r.namespace),
	}}
	return err
}

func (c *Cluster) namespaceChanged(old, ns *corev1.Namespace) {
	if old == nil || ns == nil || old.DeletionTimestamp != nil || ns.DeletionTimestamp == nil {
		return
	}
	c.after(namespaceDelay, func() {
		if current(c.namespaces, ns) == nil {
			return
		}
		for _, t := range c.tables {
			for _, o := range all[object](t, inNamespace(ns.Name)) {
				c.discard(t, o, nil)
			}
		}
		c.finishNamespace(ns.Name)
	})
}

// finishNamespace removes a terminating namespace that has become empty.
func (c *Cluster) finishNamespace(name string) {
	ns := c.namespaces.byKey[name]
	if ns == nil || ns.GetDeletionTimestamp() == nil || len(ns.GetFinalizers()) > 0 {
		return
	}
	for _, t := range c.tables {
		if len(t.shelves[inNamespace(name)]) > 0 {
			return
		}
	}
	c.remove(c.namespaces, ns)
}
