package cluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// create stores a new object from a client, which may set no status but a Node's.
func (c *Cluster) create(t *table, o object, dryRun bool) (object, error) {
	if status := part(o, "Status"); status.IsValid() && t != c.nodes {
		status.SetZero()
	}
	if o.GetResourceVersion() != "" {
		return nil, apierrors.NewInternalError(errors.New("resourceVersion should not be set on objects to be created"))
	}
	o.SetUID("")
	o.SetCreationTimestamp(metav1.Time{})
	o.SetDeletionTimestamp(nil)
	o.SetDeletionGracePeriodSeconds(nil)
	return c.insert(t, o, dryRun)
}

// insert fills in what a new object lacks, and stores it.
func (c *Cluster) insert(t *table, o object, dryRun bool) (object, error) {
	serial := c.next()
	if o.GetName() == "" && o.GetGenerateName() != "" {
		o.SetName(fmt.Sprintf("%s%05d", o.GetGenerateName(), serial))
	}
	if o.GetUID() == "" {
		o.SetUID(newUID(serial))
	}
	if o.GetCreationTimestamp().Time.IsZero() {
		o.SetCreationTimestamp(metav1.NewTime(now()))
	}
	o.GetObjectKind().SetGroupVersionKind(t.gvk)
	setDefaults(o)
	if err := validate(t, o, nil); err != nil {
		return nil, err
	}
	if t.byKey[keyOf(o)] != nil {
		return nil, apierrors.NewAlreadyExists(t.groupResource(), o.GetName())
	}
	if !dryRun {
		c.put(t, o)
	}
	return o, nil
}

func newUID(serial int) types.UID {
	return types.UID(fmt.Sprintf("00000000-0000-4000-9000-%012x", serial))
}

func setDefaults(o object) {
	switch o := o.(type) {
	case *corev1.Pod:
		if o.Spec.TerminationGracePeriodSeconds == nil {
			grace := int64(corev1.DefaultTerminationGracePeriodSeconds)
			o.Spec.TerminationGracePeriodSeconds = &grace
		}
		if o.Status.Phase == "" {
			o.Status.Phase = corev1.PodPending
		}
	case *corev1.Namespace:
		o.Status.Phase = corev1.NamespaceActive
	case *policyv1.PodDisruptionBudget:
		o.Generation = 1
	}
}

func uidConflict(t *table, name string, want, have types.UID) error {
	return apierrors.NewConflict(t.groupResource(), name,
		fmt.Errorf("Precondition failed: UID in precondition: %s, UID in object meta: %s", want, have)) //nolint:staticcheck // the server's words
}

// replace answers a PUT.
func (c *Cluster) replace(r *request, old object) (object, error) {
	t, o := r.table, r.object
	if o.GetUID() != "" && o.GetUID() != old.GetUID() {
		return nil, uidConflict(t, r.name, o.GetUID(), old.GetUID())
	}
	if o.GetResourceVersion() == "" && (t == c.leases || t == c.budgets) {
		missing := field.Invalid(field.NewPath("metadata", "resourceVersion"), 0, "must be specified for an update")
		return nil, apierrors.NewInvalid(schema.GroupKind{Group: t.gvk.Group, Kind: t.resource}, r.name, field.ErrorList{missing})
	}
	return c.update(r, old, o)
}

func (c *Cluster) patch(r *request, old object) (object, error) {
	doc, err := json.Marshal(old)
	if err != nil {
		return nil, err
	}
	switch style := types.PatchType(r.http.Header.Get("Content-Type")); style {
	case types.MergePatchType:
		doc, err = jsonpatch.MergePatch(doc, r.patch)
	case types.StrategicMergePatchType:
		doc, err = strategicpatch.StrategicMergePatch(doc, r.patch, old)
	case types.JSONPatchType:
		var steps jsonpatch.Patch
		if steps, err = jsonpatch.DecodePatch(r.patch); err != nil {
			break
		}
		if doc, err = steps.Apply(doc); err != nil {
			return nil, apierrors.NewGenericServerResponse(http.StatusUnprocessableEntity, "", schema.GroupResource{}, "", err.Error(), 0, false)
		}
	default:
		return nil, fmt.Errorf("cluster: patch of type %s: %w", style, errors.ErrUnsupported)
	}
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	o := r.table.newObject()
	if err := decode(doc, o); err != nil {
		return nil, apierrors.NewInvalid(schema.GroupKind{}, "", field.ErrorList{field.Invalid(field.NewPath("patch"), string(r.patch), err.Error())})
	}
	if err := r.claim(o); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	return c.update(r, old, o)
}

// update stores o in place of old, but for the parts that the request may not write.
func (c *Cluster) update(r *request, old, o object) (object, error) {
	t := r.table
	if v := o.GetResourceVersion(); v != "" && v != old.GetResourceVersion() {
		return nil, apierrors.NewConflict(t.groupResource(), r.name,
			errors.New("the object has been modified; please apply your changes to the latest version and try again"))
	}
	kept := "Status"
	if r.sub == subStatus {
		kept = "Spec"
	}
	if p := part(o, kept); p.IsValid() {
		p.Set(part(old, kept))
	}
	inherit(o, old)
	if err := validate(t, o, old); err != nil {
		return nil, err
	}
	if !r.dryRun && !equality.Semantic.DeepEqual(o, old) {
		c.save(t, o)
	}
	return o, nil
}

// inherit gives o the metadata that the server owns.
func inherit(o, old object) {
	o.GetObjectKind().SetGroupVersionKind(old.GetObjectKind().GroupVersionKind())
	o.SetResourceVersion(old.GetResourceVersion())
	o.SetCreationTimestamp(old.GetCreationTimestamp())
	if o.GetUID() == "" {
		o.SetUID(old.GetUID())
	}
	if old.GetDeletionTimestamp() != nil {
		o.SetDeletionTimestamp(old.GetDeletionTimestamp())
		o.SetDeletionGracePeriodSeconds(old.GetDeletionGracePeriodSeconds())
	}
	o.SetGeneration(old.GetGeneration())
	if o.GetGeneration() > 0 && !equality.Semantic.DeepEqual(part(o, "Spec").Interface(), part(old, "Spec").Interface()) {
		o.SetGeneration(old.GetGeneration() + 1)
	}
}
