package cluster

import (
	"reflect"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
)

// object is an API object. One that is stored is never changed, only replaced.
type object interface {
	runtime.Object
	metav1.Object
}

// kind describes one resource of the API.
type kind struct {
	gvk        schema.GroupVersionKind
	resource   string
	namespaced bool
}

func (k kind) groupResource() schema.GroupResource {
	return schema.GroupResource{Group: k.gvk.Group, Resource: k.resource}
}

func (k kind) newObject() object { return must(scheme.Scheme.New(k.gvk)).(object) }

func (k kind) newList() runtime.Object {
	gvk := k.gvk.GroupVersion().WithKind(k.gvk.Kind + "List")
	list := must(scheme.Scheme.New(gvk))
	list.GetObjectKind().SetGroupVersionKind(gvk)
	return list
}

func key(namespace, name string) string {
	if namespace == "" {
		return name
	}
	return namespace + "/" + name
}

func keyOf(o metav1.Object) string { return key(o.GetNamespace(), o.GetName()) }

func clone[T runtime.Object](o T) T { return o.DeepCopyObject().(T) }

// part returns an object's Spec or Status. The value is invalid if it has none.
func part(o object, name string) reflect.Value { return reflect.ValueOf(o).Elem().FieldByName(name) }

// selectable returns the fields by which the real server lets an object be selected.
func selectable(o object) fields.Set {
	set := fields.Set{"metadata.name": o.GetName(), "metadata.namespace": o.GetNamespace()}
	switch o := o.(type) {
	case *corev1.Pod:
		set["spec.nodeName"], set["status.phase"] = o.Spec.NodeName, string(o.Status.Phase)
	case *corev1.Node:
		set["spec.unschedulable"] = strconv.FormatBool(o.Spec.Unschedulable)
	case *corev1.Namespace:
		set["status.phase"] = string(o.Status.Phase)
	case *corev1.Event:
		about := o.InvolvedObject
		set["involvedObject.kind"], set["involvedObject.uid"] = about.Kind, string(about.UID)
		set["involvedObject.name"], set["involvedObject.namespace"] = about.Name, about.Namespace
		set["reason"], set["type"] = o.Reason, o.Type
	}
	return set
}

// A shelf is a set of objects that can be found, or watched, without looking at the others.
type shelf struct{ namespace, by, value string }

func named(name string) shelf              { return shelf{by: "metadata.name", value: name} }
func onNode(node string) shelf             { return shelf{by: "spec.nodeName", value: node} }
func inNamespace(namespace string) shelf   { return shelf{namespace: namespace} }
func labeled(namespace, k, v string) shelf { return shelf{namespace, "label " + k, v} }

// shelves returns those that an object is on. The zero shelf holds everything.
func shelves(o object) []shelf {
	on := []shelf{{}, named(o.GetName())}
	if o.GetNamespace() != "" {
		on = append(on, inNamespace(o.GetNamespace()))
	}
	if pod, ok := o.(*corev1.Pod); ok {
		on = append(on, onNode(pod.Spec.NodeName))
		for k, v := range pod.Labels {
			on = append(on, labeled(pod.Namespace, k, v))
		}
	}
	return on
}

// must panics on a mistake in a test's set-up, or in the simulator.
func must[T any](v T, err error) T {
	if err != nil {
		panic("cluster: " + err.Error())
	}
	return v
}
