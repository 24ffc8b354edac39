package cluster

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// validate makes those of the real server's checks that a tool which manages
// nodes could fail. For a new object, old is nil.
func validate(t *table, o, old object) error {
	metadata, spec := field.NewPath("metadata"), field.NewPath("spec")
	validName := validation.NameIsDNSSubdomain
	if _, ok := o.(*corev1.Event); ok {
		validName = func(string, bool) []string { return nil }
	}
	errs := validation.ValidateObjectMetaAccessor(o, t.namespaced, validName, metadata)
	if old != nil {
		errs = append(errs, validation.ValidateObjectMetaAccessorUpdate(o, old, metadata)...)
	}
	switch o := o.(type) {
	case *corev1.Node:
		errs = append(errs, validateTaints(o.Spec.Taints, spec.Child("taints"))...)
		if old, ok := old.(*corev1.Node); ok && old.Spec.ProviderID != "" && old.Spec.ProviderID != o.Spec.ProviderID {
			errs = append(errs, field.Forbidden(spec.Child("providerID"), `node updates may not change providerID except from "" to valid`))
		}
	case *corev1.Pod:
		if old, ok := old.(*corev1.Pod); ok && old.Spec.NodeName != o.Spec.NodeName {
			errs = append(errs, field.Forbidden(spec, "pod updates may not change the node"))
		}
	case *corev1.Event:
		if ns := o.InvolvedObject.Namespace; o.EventTime.IsZero() && ns != o.Namespace && (ns != "" || o.Namespace != metav1.NamespaceDefault) {
			errs = append(errs, field.Invalid(field.NewPath("involvedObject", "namespace"), ns, "does not match event.namespace"))
		}
	case *policyv1.PodDisruptionBudget:
		errs = append(errs, validateBudget(o.Spec, spec)...)
		if old != nil { // so that only a test's set-up can make a budget negative
			errs = append(errs, validation.ValidateNonnegativeField(int64(o.Status.DisruptionsAllowed), field.NewPath("status", "disruptionsAllowed"))...)
		}
	}
	if len(errs) > 0 {
		return apierrors.NewInvalid(t.gvk.GroupKind(), o.GetName(), errs)
	}
	return nil
}

func validateTaints(taints []corev1.Taint, path *field.Path) (errs field.ErrorList) {
	effects := []corev1.TaintEffect{corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute}
	for i, taint := range taints {
		errs = append(errs, metavalidation.ValidateLabels(map[string]string{taint.Key: taint.Value}, path.Index(i))...)
		if !slices.Contains(effects, taint.Effect) {
			errs = append(errs, field.NotSupported(path.Index(i).Child("effect"), taint.Effect, effects))
		}
		if slices.ContainsFunc(taints[:i], func(t corev1.Taint) bool { return t.MatchTaint(&taint) }) {
			errs = append(errs, field.Duplicate(path.Index(i), taint.ToString()))
		}
	}
	return errs
}

func validateBudget(spec policyv1.PodDisruptionBudgetSpec, path *field.Path) field.ErrorList {
	errs := metavalidation.ValidateLabelSelector(spec.Selector, metavalidation.LabelSelectorValidationOptions{}, path.Child("selector"))
	if spec.MinAvailable != nil && spec.MaxUnavailable != nil {
		errs = append(errs, field.Forbidden(path, "minAvailable and maxUnavailable cannot be both set"))
	}
	for _, amount := range []*intstr.IntOrString{spec.MinAvailable, spec.MaxUnavailable} {
		if n, err := intstr.GetScaledValueFromIntOrPercent(amount, 100, true); amount != nil && (err != nil || n < 0) {
			errs = append(errs, field.Invalid(path, amount.String(), "must be a count or a percentage"))
		}
	}
	return errs
}
