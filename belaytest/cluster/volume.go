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
			c.attach(c.provision(pod.Namespace, claim), pod.Spec.NodeName)
		}
	case nodeOf(old) != "" && pod == nil:
		for _, claim := range claimsOf(old) {
			volume := c.provision(old.Namespace, claim)
			c.after(c.options.DetachTime, func() {
				uses := func(p *corev1.Pod) bool { return p.Namespace == old.Namespace && slices.Contains(claimsOf(p), claim) }
				if !slices.ContainsFunc(all[*corev1.Pod](c.pods, onNode(old.Spec.NodeName)), uses) {
					c.detach(volume, old.Spec.NodeName)
				}
			})
		}
	}
}

func claimsOf(pod *corev1.Pod) (claims []string) {
	for _, v := range pod.Spec.Volumes {
		if v.PersistentVolumeClaim != nil {
			claims = append(claims, v.PersistentVolumeClaim.ClaimName)
		}
	}
	return claims
}

// provision returns the name of a claim's volume. It creates both if the claim is missing.
func (c *Cluster) provision(namespace, claim string) string {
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
				ClaimRef:               &corev1.ObjectReference{Kind: c.claims.gvk.Kind, Namespace: namespace, Name: claim},
				PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: csiDriver, VolumeHandle: name}},
			},
		}, false))
	}
	return name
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
	must(c.insert(c.attachments, &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: name},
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
	if node := get[*corev1.Node](c.nodes, nodeName); node != nil {
		edit(c, c.nodes, node, func(n *corev1.Node) {
			n.Status.VolumesAttached = slices.DeleteFunc(n.Status.VolumesAttached, func(v corev1.AttachedVolume) bool { return v.Name == uniqueName(volume) })
		})
	}
}
