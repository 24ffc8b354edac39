package cycle_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/cycle"
)

// roller rolls the group to the end, and has a failed batch undone.
type roller func(cycle.Selector, ...option) (cycle.Report, error)

// inEveryForm runs a test by surge and by detach, with the blocking call and in steps.
func inEveryForm(t *testing.T, spec belaytest.Group, test func(*testing.T, *world, roller), opts ...func(*belaytest.Options)) {
	for name, form := range map[string]func(*world, cycle.Selector, ...option) (cycle.Report, error){"blocking": (*world).blocking, "steps": (*world).inSteps} {
		t.Run(name, func(t *testing.T) {
			inBothModes(t, spec, func(t *testing.T, w *world, mode option) {
				test(t, w, func(nodes cycle.Selector, opts ...option) (cycle.Report, error) {
					return form(w, nodes, append(opts, mode)...)
				})
			}, opts...)
		})
	}
}

func (w *world) blocking(nodes cycle.Selector, opts ...option) (cycle.Report, error) {
	return w.Cycle(context.Background(), group, nodes, opts...)
}

// inSteps gives the first error's text and classes, with the leftovers of the abort.
func (w *world) inSteps(nodes cycle.Selector, opts ...option) (cycle.Report, error) {
	before := w.cluster.Baseline()
	plan, err := w.StartCycle(context.Background(), group, nodes, append(opts, keyed)...)
	if err != nil || plan.Done {
		return plan, err
	}
	report, err := w.drive((*cycle.Manager).CheckCycle, opts...)
	report.Warnings = append(plan.Warnings, report.Warnings...)
	var failed *belay.Error
	if errors.As(err, &failed) && !report.Done && report.Mark.State != belay.MarkNone {
		_, left := w.drive((*cycle.Manager).AbortCycle, opts...)
		return report, errors.Join(failed.Cause, left)
	}
	if err == nil && !w.meddled.Load() {
		require.NoError(w.t, before.Check())
	}
	return report, err
}

// podsOf returns a workload's pods that are Ready, and not being deleted.
func (w *world) podsOf(workload string) []*corev1.Pod {
	return slices.DeleteFunc(w.cluster.Pods(), func(pod *corev1.Pod) bool {
		return pod.Labels["app"] != workload || !podReady(pod)
	})
}

func podReady(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil &&
		slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue })
}

// zones counts the group's instances that are in service, by zone.
func (w *world) zones() map[string]int {
	zones := map[string]int{}
	for _, id := range w.Group(group).Instances {
		if i := w.Instance(id); i.Lifecycle == "InService" {
			zones[i.Zone]++
		}
	}
	return zones
}

func reasons(report cycle.Report) (all []cycle.WarningReason) {
	for _, warning := range report.Warnings {
		all = append(all, warning.Reason)
	}
	return all
}

func seeded(seed uint64) func(*belaytest.Options) {
	return func(o *belaytest.Options) { o.Seed = seed }
}
