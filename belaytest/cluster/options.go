package cluster

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay/belaytest"
)

// Options sets how the cluster behaves. The zero value is a quick but plausible one.
type Options struct {
	// JoinTime is how long a launched instance runs before its Node appears, Ready.
	// Zero means 20 s.
	JoinTime time.Duration
	// Join decides whether an instance joins, and may change the Node that it is
	// about to register. Nil lets every instance join. It must not use the
	// cluster or the cloud.
	Join func(belaytest.Instance, *corev1.Node) bool
	// ReadyTime is how long a pod takes from being scheduled to Ready. Zero means 5 s.
	ReadyTime time.Duration
	// StopTime is how long a pod takes to stop, if its grace period allows. Zero means 2 s.
	StopTime time.Duration
	// DetachTime is how long a volume stays attached after its pod has gone. Zero means 10 s.
	DetachTime time.Duration

	// FullScheduler places pods as kube-scheduler does: by CPU and memory requests,
	// taints of every effect, required node affinity and pod anti-affinity, topology
	// spread and the zone of their volumes. A pod that fits nowhere is told why. Nodes
	// have 2 CPUs and 8 GiB. Otherwise pods are dealt out in turn.
	FullScheduler bool
	// FullWorkloads gives pods the owners, labels and tolerations that the real
	// controllers do, so that the ReplicaSet of "web" is "web-" and a hash. A
	// DaemonSet keeps off the nodes whose taints or labels don't suit its pod.
	FullWorkloads bool
	// FullVolumes attaches a volume to one node at a time, and its pod waits for it.
	// A Node's status drops the volume halfway through DetachTime, before its
	// VolumeAttachment goes. If the kubelet has died by then, it stays for 6 minutes.
	FullVolumes bool
	// NodeLifecycle evicts the pods of a node whose kubelet has been dead for 5
	// minutes, and heeds the taint node.kubernetes.io/out-of-service on such a node:
	// its pods are removed and its volumes detached with no further wait.
	NodeLifecycle bool
}

// Strict turns on every option that makes the cluster less forgiving: FullScheduler,
// FullWorkloads, FullVolumes and NodeLifecycle. Later releases may add to them.
func Strict(o *Options) {
	o.FullScheduler, o.FullWorkloads, o.FullVolumes, o.NodeLifecycle = true, true, true, true
}
