package kubenode

import (
	"bytes"
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay/belay/internal/mark"
)

// SetByOther reports whether the Node's managed fields show that somebody else, and not
// belay, last set the field at path, such as "spec", "unschedulable". Without a record it is false.
func SetByOther(node *corev1.Node, path ...string) (other bool) {
	for _, entry := range node.ManagedFields {
		if !owns(entry.FieldsV1, path) {
			continue
		}
		switch entry.Manager {
		case mark.FieldManager, "ancient-changes", "before-first-apply": // the last two stand for managers that the server has forgotten
			return false
		}
		other = true
	}
	return other
}

// AppliedByOther reports whether somebody else asks for the field's value by server-side
// apply, which is the only way to share a field with the manager that set it.
func AppliedByOther(node *corev1.Node, path ...string) bool {
	return slices.ContainsFunc(node.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager != mark.FieldManager && entry.Operation == metav1.ManagedFieldsOperationApply && owns(entry.FieldsV1, path)
	})
}

// SetByBelay reports whether the Node's managed fields show that belay set the field at path.
func SetByBelay(node *corev1.Node, path ...string) bool {
	return slices.ContainsFunc(node.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == mark.FieldManager && owns(entry.FieldsV1, path)
	})
}

// fieldSet is the tree of the fields that one manager owns.
type fieldSet map[string]fieldSet

func owns(fields *metav1.FieldsV1, path []string) bool {
	if fields == nil {
		return false
	}
	var set fieldSet
	raw, err := fields.MarshalJSON()
	// The kubelet's entry is too long to decode at every event.
	if err != nil || !bytes.Contains(raw, []byte(`"f:`+path[len(path)-1]+`"`)) || json.Unmarshal(raw, &set) != nil {
		return false
	}
	for _, name := range path {
		set = set["f:"+name]
	}
	return set != nil
}
