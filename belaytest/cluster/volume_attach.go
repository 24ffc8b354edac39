package cluster

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
)

const (
	// unmountTime is how long the real controller waits for a kubelet to unmount a volume.
	unmountTime       = 6 * time.Minute
	attacherFinalizer = "external-attacher/ebs-csi-aws-com"
)

// attacher is the attach/detach controller, under [Options.FullVolumes].
type attacher struct {
	holder map[string]string       // the node that each volume is attached to
	wanted map[string][]attachment // by volume, where it is to go next
	stuck  map[string][]attachment // by node, what its dead kubelet has not unmounted
}

// attachment is a claim's volume on a node.
type attachment struct{ namespace, claim, volume, node string }

func (c *Cluster) inUse(a attachment) bool {
	return slices.ContainsFunc(all[*corev1.Pod](c.pods, onNode(a.node)), func(p *corev1.Pod) bool {
		return p.Namespace == a.namespace && slices.Contains(claimsOf(p), a.claim)
	})
}

// mounted reports whether a pod has all its volumes.
func (c *Cluster) mounted(pod *corev1.Pod) bool {
	return !c.options.FullVolumes || !slices.ContainsFunc(claimsOf(pod), func(claim string) bool {
		found := c.attachments.byKey[attachmentName(c.provision(pod, claim), pod.Spec.NodeName)]
		return found == nil || found.GetDeletionTimestamp() != nil
	})
}

// requestAttach attaches a volume as soon as it is free.
func (c *Cluster) requestAttach(a attachment) {
	if c.holder[a.volume] != "" {
		c.wanted[a.volume] = append(c.wanted[a.volume], a)
		return
	}
	if c.nodes.byKey[a.node] != nil {
		c.holder[a.volume] = a.node
		c.attach(a.volume, a.node)
		c.resumePods(a.node)
	}
}

// unmount is the kubelet's part of a detach. Without it the controller has to time out.
func (c *Cluster) unmount(a attachment) {
	switch node := get[*corev1.Node](c.nodes, a.node); {
	case (node != nil && !c.dead[a.node]) || c.outOfService(node):
		c.beginDetach(a)
	default:
		c.stuck[a.node] = append(c.stuck[a.node], a)
		c.after(unmountTime, func() {
			if at := slices.Index(c.stuck[a.node], a); at >= 0 {
				c.stuck[a.node] = slices.Delete(c.stuck[a.node], at, at+1)
				c.beginDetach(a)
			}
		})
	}
}

// beginDetach takes a volume out of its Node's status at once. The VolumeAttachment goes last.
func (c *Cluster) beginDetach(a attachment) {
	found := get[*storagev1.VolumeAttachment](c.attachments, attachmentName(a.volume, a.node))
	if c.holder[a.volume] != a.node || c.inUse(a) {
		return
	}
	if found != nil {
		c.discard(c.attachments, found, nil)
	}
	c.unlist(a.volume, a.node)
	c.after(c.options.DetachTime/2, func() { c.endDetach(a) })
}

func (c *Cluster) endDetach(a attachment) {
	found := c.attachments.byKey[attachmentName(a.volume, a.node)]
	if c.holder[a.volume] != a.node || (found != nil && found.GetDeletionTimestamp() == nil) {
		return // an earlier detach has ended
	}
	if found != nil {
		c.remove(c.attachments, found)
	}
	wanted := c.wanted[a.volume]
	delete(c.holder, a.volume)
	delete(c.wanted, a.volume)
	for _, next := range wanted {
		if c.inUse(next) {
			c.requestAttach(next)
		}
	}
}
