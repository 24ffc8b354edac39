package cluster

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const csiDriver = "ebs.csi.aws.com"

// moveVolumes attaches a pod's claims to its node, and detaches them a while after it has gone.
func (c *Cluster) moveVolumes(old, pod *corev1.Pod) {
	switch {
	case nodeOf(old) == "" && nodeOf(pod) != "":
		for _, claim := range claimsOf(pod) {
			if a := c.attachmentOf(pod, claim); c.options.FullVolumes {
				c.requestAttach(a)
			} else {
				c.attach(a.volume, a.node)
			}
		}
	case nodeOf(old) != "" && pod == nil:
		for _, claim := range claimsOf(old) {
			a := c.attachmentOf(old, claim)
			if c.options.FullVolumes {
				unmounting := c.options.DetachTime / 2
				if c.outOfService(get[*corev1.Node](c.nodes, a.node)) { // Kubernetes then waits for no kubelet
					unmounting = 0
				}
				c.after(unmounting, func() { c.unmount(a) })
				continue
			}
			c.after(c.options.DetachTime, func() {
				if !c.inUse(a) {
					c.detach(a.volume, a.node)
				}
			})
		}
	}
}

func (c *Cluster) attachmentOf(pod *corev1.Pod, claim string) attachment {
	return attachment{pod.Namespace, claim, c.provision(pod, claim), pod.Spec.NodeName}
}

func claimsOf(pod *corev1.Pod) (claims []string) {
	for _, v := range pod.Spec.Volumes {
		if v.PersistentVolumeClaim != nil {
			claims = append(claims, v.PersistentVolumeClaim.ClaimName)
		}
	}
	return claims
}

// provision returns the name of the volume of a bound pod's claim. It creates both if the claim is missing.
func (c *Cluster) provision(pod *corev1.Pod, claim string) string {
	namespace := pod.Namespace
	found := get[*corev1.PersistentVolumeClaim](c.claims, key(namespace, claim))
	if found != nil && found.Spec.VolumeName != "" {
		return found.Spec.VolumeName
	}
	name := "pv-" + namespace + "-" + claim
	if found == nil && c.active(namespace) && c.volumes.byKey[name] == nil {
		must(c.insert(c.claims, &corev1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: claim},
			Spec:       corev1.PersistentVolumeClaimSpec{VolumeName: name},
			Status:     corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimBound},
		}, false))
		must(c.insert(c.volumes, &corev1.PersistentVolume{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec: corev1.PersistentVolumeSpec{
				NodeAffinity:           c.zoneOf(pod),
				ClaimRef:               &corev1.ObjectReference{Kind: c.claims.gvk.Kind, Namespace: namespace, Name: claim},
				PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: csiDriver, VolumeHandle: name}},
			},
		}, false))
	}
	return name
}

// zoneOf returns the affinity of a volume that is made for a bound pod.
func (c *Cluster) zoneOf(pod *corev1.Pod) *corev1.VolumeNodeAffinity {
	node := get[*corev1.Node](c.nodes, pod.Spec.NodeName)
	if !c.options.FullScheduler || node == nil || node.Labels[corev1.LabelTopologyZone] == "" {
		return nil
	}
	inZone := corev1.NodeSelectorRequirement{
		Key: corev1.LabelTopologyZone, Operator: corev1.NodeSelectorOpIn, Values: []string{node.Labels[corev1.LabelTopologyZone]},
	}
	return &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{inZone}}},
	}}
}

func attachmentName(volume, node string) string { return volume + "." + node }

func uniqueName(volume string) corev1.UniqueVolumeName {
	return corev1.UniqueVolumeName("kubernetes.io/csi/" + csiDriver + "^" + volume)
}

func (c *Cluster) attach(volume, nodeName string) {
	node, name := get[*corev1.Node](c.nodes, nodeName), attachmentName(volume, nodeName)
	if node == nil || c.attachments.byKey[name] != nil {
		return
	}
	meta := metav1.ObjectMeta{Name: name}
	if c.options.FullVolumes {
		meta.Finalizers = []string{attacherFinalizer}
	}
	must(c.insert(c.attachments, &storagev1.VolumeAttachment{
		ObjectMeta: meta,
		Spec:       storagev1.VolumeAttachmentSpec{Attacher: csiDriver, NodeName: nodeName, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &volume}},
		Status:     storagev1.VolumeAttachmentStatus{Attached: true},
	}, false))
	edit(c, c.nodes, node, func(n *corev1.Node) {
		n.Status.VolumesAttached = append(n.Status.VolumesAttached, corev1.AttachedVolume{Name: uniqueName(volume)})
	})
}

func (c *Cluster) detach(volume, nodeName string) {
	if attachment := c.attachments.byKey[attachmentName(volume, nodeName)]; attachment != nil {
		c.discard(c.attachments, attachment, nil)
	}
	c.unlist(volume, nodeName)
}

// unlist takes a volume out of a Node's status.
func (c *Cluster) unlist(volume, nodeName string) {
	if node := get[*corev1.Node](c.nodes, nodeName); node != nil {
		edit(c, c.nodes, node, func(n *corev1.Node) {
			n.Status.VolumesAttached = slices.DeleteFunc(n.Status.VolumesAttached, func(v corev1.AttachedVolume) bool { return v.Name == uniqueName(volume) })
		})
	}
}
