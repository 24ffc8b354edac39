package drain

import (
	"time"

	corev1 "k8s.io/api/core/v1"
)

// deadlineMargin is kept free before a deadline, for the kubelet to kill a pod and report it gone.
const deadlineMargin = 5 * time.Second

// fullGrace returns how many seconds pod gets to stop when there is no deadline.
func (s *settings) fullGrace(pod *corev1.Pod) int64 {
	switch {
	case s.GracePeriod > 0:
		return int64((s.GracePeriod + time.Second - 1) / time.Second)
	case pod.Spec.TerminationGracePeriodSeconds != nil:
		return min(*pod.Spec.TerminationGracePeriodSeconds, int64(longest/time.Second))
	}
	return corev1.DefaultTerminationGracePeriodSeconds
}

// evictBy returns the last moment at which pod can be evicted with its full grace, or zero if there is no deadline.
func (s *settings) evictBy(pod *corev1.Pod) time.Time {
	if s.Deadline.IsZero() {
		return time.Time{}
	}
	if s.self.Is(pod) { // its grace period counts for less than the pods that it has yet to evict
		return s.Deadline.Add(-2 * deadlineMargin)
	}
	return s.Deadline.Add(-deadlineMargin - time.Duration(s.fullGrace(pod))*time.Second)
}

// overruns reports whether the deletion of pod ends too near the deadline, and can be shortened.
// A second is allowed for rounding, so that a grace period which was cut to fit is not cut again.
func (s *settings) overruns(pod *corev1.Pod) bool {
	shortest := pod.DeletionGracePeriodSeconds != nil && *pod.DeletionGracePeriodSeconds <= 1
	return !s.Deadline.IsZero() && !shortest && pod.DeletionTimestamp.After(s.Deadline.Add(time.Second-deadlineMargin))
}

// grace returns the seconds to ask for now, or nil for the pod's own. It is never
// cut to zero, which would remove the pod without waiting for the kubelet.
func (s *settings) grace(pod *corev1.Pod) *int64 {
	seconds := s.fullGrace(pod)
	if !s.Deadline.IsZero() {
		from := time.Now()
		if pod.DeletionTimestamp != nil && pod.DeletionGracePeriodSeconds != nil {
			// The API server counts a shortened period from the first deletion.
			seconds = *pod.DeletionGracePeriodSeconds
			from = pod.DeletionTimestamp.Add(-time.Duration(seconds) * time.Second)
		}
		if fits := max(int64(s.Deadline.Add(-deadlineMargin).Sub(from)/time.Second), 1); fits < seconds {
			return &fits
		}
	}
	if s.GracePeriod > 0 {
		return &seconds
	}
	return nil
}

// noGraceLeft reports whether pod is deleted with no grace left, so that only finalizers keep it.
func noGraceLeft(pod *corev1.Pod) bool {
	return pod.DeletionGracePeriodSeconds != nil && *pod.DeletionGracePeriodSeconds == 0
}

// deregisteredAt returns when load balancers are taken to have let go of a node cordoned at since.
func (s *settings) deregisteredAt(since time.Time) time.Time {
	if s.LoadBalancerDelay == 0 || since.IsZero() {
		return time.Time{}
	}
	at := since.Add(s.LoadBalancerDelay + time.Second) // the mark's time is rounded down
	if !s.Deadline.IsZero() {
		at = earliest(at, s.Deadline.Add(-deadlineMargin))
	}
	return at
}

// after returns t plus an option's wait, or zero for never if either is zero.
func after(t time.Time, wait time.Duration) time.Time {
	if t.IsZero() || wait == 0 {
		return time.Time{}
	}
	return t.Add(wait)
}

// passed reports whether t has come. Zero never comes.
func passed(t time.Time) bool { return !t.IsZero() && !time.Now().Before(t) }

// earliest returns the earlier of two times, where zero means never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}

func timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }
