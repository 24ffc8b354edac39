package main

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// NodePool asks for an EKS managed node group of the same name. Its schema is in crd.yaml.
type NodePool struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec   Spec   `json:"spec"`
	Status Status `json:"status,omitzero"`
}

// Spec describes the node group. It can't be changed.
type Spec struct {
	NodeRole      string   `json:"nodeRole"`
	Subnets       []string `json:"subnets"`
	InstanceTypes []string `json:"instanceTypes,omitempty"`
	Size          int32    `json:"size"`
}

// Phase is how far a pool's create has got. It stays as it is while the pool is being deleted.
type Phase string

// The phases. Ready and Failed are final.
const (
	Creating    Phase = "Creating"
	Ready       Phase = "Ready"
	RollingBack Phase = "RollingBack"
	Failed      Phase = "Failed"
)

// Status is all that the operator remembers of a pool.
type Status struct {
	Phase Phase `json:"phase,omitempty"`
	// Instances is how many a Ready pool has running or launching.
	Instances int `json:"instances"`
	// Failure is why the create was given up.
	Failure Problem `json:"failure,omitzero"`
	// LastError is why the last step failed, if it did. The step is tried again.
	LastError Problem `json:"lastError,omitzero"`
}

// Problem is an error, as a word for programs and as text for people.
type Problem struct {
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

// NodePoolList is a list of pools.
type NodePoolList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []NodePool `json:"items"`
}

// DeepCopyObject implements [runtime.Object].
func (p *NodePool) DeepCopyObject() runtime.Object {
	out := *p
	p.DeepCopyInto(&out.ObjectMeta)
	out.Spec.Subnets, out.Spec.InstanceTypes = slices.Clone(p.Spec.Subnets), slices.Clone(p.Spec.InstanceTypes)
	return &out
}

// DeepCopyObject implements [runtime.Object].
func (l *NodePoolList) DeepCopyObject() runtime.Object {
	out := &NodePoolList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for _, p := range l.Items {
		out.Items = append(out.Items, *p.DeepCopyObject().(*NodePool))
	}
	return out
}

func newScheme() *runtime.Scheme {
	scheme, version := runtime.NewScheme(), schema.GroupVersion{Group: "belay.example.com", Version: "v1"}
	scheme.AddKnownTypes(version, &NodePool{}, &NodePoolList{})
	metav1.AddToGroupVersion(scheme, version)
	return scheme
}
