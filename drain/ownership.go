package drain

import (
	"bytes"
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay/belay/internal/mark"
)

// cordonedByOther reports whether the API server's record shows that somebody else,
// and not belay, last made the node unschedulable. Without a record it is false.
func cordonedByOther(node *corev1.Node) (other bool) {
	for _, entry := range node.ManagedFields {
		if !ownsCordon(entry.FieldsV1) {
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

func ownsCordon(fields *metav1.FieldsV1) bool {
	if fields == nil {
		return false
	}
	raw, err := fields.MarshalJSON()
	if err != nil || !bytes.Contains(raw, []byte(`"f:unschedulable"`)) { // the kubelet's entry is too long to decode at every event
		return false
	}
	var set struct {
		Spec struct {
			Unschedulable *struct{} `json:"f:unschedulable"`
		} `json:"f:spec"`
	}
	return json.Unmarshal(raw, &set) == nil && set.Spec.Unschedulable != nil
}
