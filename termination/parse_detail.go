package termination

import (
	"cmp"
	"errors"
	"fmt"
)

// about returns n as the one notice of a message about one instance.
func about(n Notice, kind Kind, instance text) ([]Notice, error) {
	if !instanceID.MatchString(instance.lower()) {
		return nil, fmt.Errorf("%s notice: %.40q is not an instance id", kind, instance)
	}
	n.Kind, n.InstanceID = kind, instance.lower()
	return []Notice{n}, nil
}

type lifecycleDetail struct {
	LifecycleTransition, LifecycleHookName, LifecycleActionToken text
	AutoScalingGroupName, Destination, NotificationMetadata      text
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
	n.ID, n.Code, n.Metadata = n.Token, string(d.Destination), string(d.NotificationMetadata)
	return about(n, kind, d.Instance)
}

type instanceDetail struct {
	Instance text `json:"instance-id"`
	Action   text `json:"instance-action"`
	State    text
}

func (d instanceDetail) spot(n Notice) ([]Notice, error) {
	n.Code, n.Deadline = d.Action.lower(), n.Time.Add(spotWarning)
	if n.Code == "hibernate" {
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
	AffectedEntities                                                           []struct{ EntityValue, Status text }
}

func (d healthDetail) notices(n Notice) ([]Notice, error) {
	if d.Service.lower() != "ec2" || d.EventTypeCategory.lower() != "scheduledchange" {
		return nil, nil
	}
	n.ID, n.Code = cmp.Or(string(d.EventARN), n.ID), string(d.EventTypeCode)
	n, err := scheduled(n, d.StartTime)
	if err != nil {
		return nil, err
	}
	var notices []Notice
	for _, entity := range d.AffectedEntities {
		// Hosts, volumes and accounts are entities too.
		if n.InstanceID = entity.EntityValue.lower(); instanceID.MatchString(n.InstanceID) {
			n.Cancelled = d.StatusCode.lower() == "closed" || entity.Status.lower() == "resolved"
			notices = append(notices, n)
		}
	}
	return notices, nil
}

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
