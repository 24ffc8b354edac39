package cycle

import (
	"fmt"
	"strconv"

	"github.com/aws/aws-sdk-go-v2/aws"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/asg"
	"github.com/belay/belay/internal/mark"
	"github.com/belay/belay/internal/remedy"
)

// GroupTag is the EC2 tag that names the group which a cycle detaches an instance
// from. Filter on it to find such instances.
const GroupTag = "belay:cycle-group"

const (
	opCycle mark.Op = "cycle"

	fieldGroup     mark.Field = "group"     // on a Node: digest of the group's name
	fieldMax       mark.Field = "max"       // on a group: its maximum before we raised it
	fieldRaised    mark.Field = "raised"    // on a group: what we raised it to
	fieldProtected mark.Field = "protected" // on an instance: "true" if it had scale-in protection
)

// Mark describes what a cycle has written on a group, an instance or a Node. Once
// it is abandoned, give the group to [Manager.Recover].
type Mark struct {
	belay.Mark
	// Group is the group being cycled. A Node's mark has only a digest: see [Mark.OfGroup].
	Group string `json:"group,omitempty"`
	// OldMax and RaisedMax are set in a group's mark if the cycle has raised its maximum.
	OldMax    int `json:"oldMax,omitempty"`
	RaisedMax int `json:"raisedMax,omitempty"`
	// Remedy is a shell command that shows the group, attaches the instance or removes the Node's guard.
	Remedy string `json:"remedy,omitempty"`

	attempt   string
	digest    string // of the group's name
	protected bool
}

// OfGroup reports whether the mark says that it is from a cycle of the named group.
func (m Mark) OfGroup(group string) bool { return m.digest == mark.Digest(group) }

// ReadGroupMark describes the mark that a group carries while it is being cycled.
// It is zero if there is none. Like the other readers it makes no call.
func ReadGroupMark(group asg.Group) Mark {
	stored, state := mark.Read(opCycle, group.Tags, opCycle.Tag())
	if state.State == belay.MarkNone {
		return Mark{}
	}
	m := Mark{Mark: state, Group: group.Name, Remedy: showCommand(group.Name), attempt: stored.Attempt, digest: mark.Digest(group.Name)}
	if text, raised := stored.Fields[fieldRaised]; raised {
		from, fromErr := strconv.ParseUint(stored.Fields[fieldMax], 10, 31)
		to, toErr := strconv.ParseUint(text, 10, 31)
		if fromErr != nil || toErr != nil || from >= to {
			return unreadable(m, fmt.Sprintf("bad maximum %q, raised to %q", stored.Fields[fieldMax], text))
		}
		m.OldMax, m.RaisedMax = int(from), int(to)
	}
	return m
}

// ReadInstanceMark describes the mark that an instance gets before it is detached.
// It is zero if there is none, or if the instance is terminating.
func ReadInstanceMark(instance ec2types.Instance) Mark {
	tags := map[string]string{}
	for _, tag := range instance.Tags {
		tags[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
	}
	stored, state := mark.Read(opCycle, tags, opCycle.Tag())
	if state.State == belay.MarkNone || terminated(instance) {
		return Mark{}
	}
	m := Mark{Mark: state, Group: tags[GroupTag], attempt: stored.Attempt, protected: stored.Fields[fieldProtected] != ""}
	if m.Group == "" {
		return unreadable(m, "it has no tag "+GroupTag)
	}
	m.Remedy, m.digest = attachCommand(m.Group, aws.ToString(instance.InstanceId)), mark.Digest(m.Group)
	return m
}

// ReadNodeMark describes the mark beside a scale-down guard that a cycle has set.
// It is zero if there is none. A cycle's cordons carry the marks of package drain.
func ReadNodeMark(node *corev1.Node) Mark {
	if node == nil {
		return Mark{}
	}
	stored, state := mark.Read(opCycle, node.Annotations, opCycle.Annotation())
	if state.State == belay.MarkNone {
		return Mark{}
	}
	return Mark{Mark: state, Remedy: unguardCommand(node.Name), attempt: stored.Attempt, digest: stored.Fields[fieldGroup]}
}

func unreadable(m Mark, problem string) Mark {
	m.Mark, m.attempt = belay.Mark{State: belay.MarkUnreadable, Problem: mark.ErrUnreadable.Error() + ": " + problem}, ""
	return m
}

func showCommand(group string) string {
	return remedy.Command("aws", "autoscaling", "describe-auto-scaling-groups", "--auto-scaling-group-names", group)
}

func attachCommand(group, id string) string {
	return remedy.Command("aws", "autoscaling", "attach-instances", "--auto-scaling-group-name", group, "--instance-ids", id)
}
