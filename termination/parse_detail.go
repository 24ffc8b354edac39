package termination

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// about returns n as the one notice of a message about one instance.
func about(n Notice, kind Kind, instance text) ([]Notice, error) {
	id, ok := instance.instance()
	if !ok {
		return nil, fmt.Errorf("%s notice: %.40q is not an instance id", kind, instance)
	}
	n.Kind, n.InstanceID = kind, id
	return []Notice{n}, nil
}

type lifecycleDetail struct {
	LifecycleTransition, LifecycleHookName, LifecycleActionToken text
	AutoScalingGroupName, NotificationMetadata                   text
	Destination, Action                                          text
	Instance                                                     text `json:"EC2InstanceId"`
}

func (d lifecycleDetail) notices(n Notice) ([]Notice, error) {
	var kind Kind
	switch d.LifecycleTransition.lower() {
	case "autoscaling:ec2_instance_terminating":
		kind = KindTerminate
	case "autoscaling:ec2_instance_launching":
		kind = KindLaunch
	case "":
		return nil, errors.New("lifecycle action has no LifecycleTransition")
	default:
		return nil, nil
	}
	if d.AutoScalingGroupName == "" || d.LifecycleHookName == "" {
		return nil, errors.New("lifecycle action has no AutoScalingGroupName or no LifecycleHookName")
	}
	n.Group, n.Hook, n.Token = string(d.AutoScalingGroupName), string(d.LifecycleHookName), string(d.LifecycleActionToken)
	// The token is what stays the same when one action comes by two routes.
	n.ID, n.Code, n.Metadata = n.Token, d.destination(), string(d.NotificationMetadata)
	return about(n, kind, d.Instance)
}

// destination is where the instance goes, in AWS's own spelling.
func (d lifecycleDetail) destination() string {
	for _, known := range []string{toEC2, toWarmPool, toGroup} {
		if strings.EqualFold(string(d.Destination), known) {
			return known
		}
	}
	if d.Action.lower() == "replacerootvolume" {
		return toGroup
	}
	return string(d.Destination)
}

type instanceDetail struct {
	Instance text `json:"instance-id"`
	Action   text `json:"instance-action"`
	Ends     text `json:"instance-termination-time"`
	State    text
}

func (d instanceDetail) interruption(n Notice) ([]Notice, error) {
	n.Code, n.Deadline = d.Action.lower(), n.Time.Add(spotWarning)
	if at, ok := d.Ends.time(); ok {
		n.Deadline = at
	} else if n.Code == "hibernate" {
		n.Deadline = n.Time // it begins at once
	}
	return about(n, KindSpot, d.Instance)
}

func (d instanceDetail) rebalance(n Notice) ([]Notice, error) {
	return about(n, KindRebalance, d.Instance)
}

func (d instanceDetail) stateChange(n Notice) ([]Notice, error) {
	switch n.Code, n.Deadline = d.State.lower(), n.Time; n.Code {
	case "stopping", "stopped", "shutting-down", "terminated":
		return about(n, KindStateChange, d.Instance)
	case "":
		return nil, errors.New("state change has no state")
	}
	return nil, nil
}

type healthDetail struct {
	EventARN, Service, EventTypeCode, EventTypeCategory, StatusCode, StartTime text
	AffectedEntities                                                           []healthEntity
}

type healthEntity struct{ EntityValue, Status text }

// notices goes by the event's resources if its detail lists no entity.
func (d healthDetail) notices(n Notice, resources texts) ([]Notice, error) {
	if d.Service.lower() != "ec2" || d.EventTypeCategory.lower() != "scheduledchange" {
		return nil, nil
	}
	n.ID, n.Code = cmp.Or(string(d.EventARN), n.ID), string(d.EventTypeCode)
	n, err := scheduled(n, d.StartTime)
	if err != nil {
		return nil, err
	}
	if len(d.AffectedEntities) == 0 {
		for _, resource := range resources {
			d.AffectedEntities = append(d.AffectedEntities, healthEntity{EntityValue: resource})
		}
	}
	var notices []Notice
	expected := aboutInstances.MatchString(d.EventTypeCode.lower())
	for _, entity := range d.AffectedEntities {
		// Hosts, volumes and accounts are entities too.
		if id, ok := entity.EntityValue.instance(); ok {
			n.InstanceID, n.Cancelled = id, d.StatusCode.lower() == "closed" || entity.Status.lower() == "resolved"
			notices = append(notices, n)
		}
		expected = expected || aboutInstances.MatchString(entity.EntityValue.lower())
	}
	if expected && len(notices) == 0 {
		return nil, fmt.Errorf("maintenance notice: %.80q is about instances, but has no instance id or ARN", d.EventTypeCode)
	}
	return notices, nil
}

// aboutInstances matches a Health event's code, or an entity, that speaks of an instance.
var aboutInstances = regexp.MustCompile(`_ec2_(persistent_)?instance_|_reboot_|\bi-|:instance[/:]`)

// scheduled makes n a maintenance notice. A start that can't be read is an error:
// taken for none, it would have an instance drained weeks early.
func scheduled(n Notice, start text) (Notice, error) {
	at, ok := start.time()
	if !ok && start != "" {
		return n, fmt.Errorf("maintenance notice: %.40q is not a time", start)
	}
	n.Kind, n.Deadline = KindMaintenance, at
	return n, nil
}
