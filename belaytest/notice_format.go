package belaytest

import (
	"encoding/json"
	"maps"
	"net/http"
	"time"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

const millisecondTime = "2006-01-02T15:04:05.000Z"

// fields is a JSON object of strings.
type fields map[string]string

type healthDetail struct {
	ARN         string   `json:"eventArn"`
	Service     string   `json:"service"`
	Code        string   `json:"eventTypeCode"`
	Category    string   `json:"eventTypeCategory"`
	Status      string   `json:"statusCode"`
	Region      string   `json:"eventRegion"`
	Start       string   `json:"startTime"`
	End         string   `json:"endTime"`
	Description []fields `json:"eventDescription"`
	Entities    []fields `json:"affectedEntities"`
	Page        string   `json:"page"`
	TotalPages  string   `json:"totalPages"`
}

type bridgeEvent struct {
	Version    string          `json:"version"`
	ID         string          `json:"id"`
	DetailType string          `json:"detail-type"`
	Source     string          `json:"source"`
	Account    string          `json:"account"`
	Time       string          `json:"time"`
	Region     string          `json:"region"`
	Resources  []string        `json:"resources"`
	Detail     json.RawMessage `json:"detail"`
}

func encode[T fields | []fields | healthDetail | bridgeEvent](value T) string {
	text, _ := json.Marshal(value) // strings alone can't fail
	return string(text)
}

func (c *Cloud) bridged(source, detailType, detail string) string {
	return encode(bridgeEvent{
		Version: "0", ID: c.newUUID(), DetailType: detailType, Source: source, Account: account,
		Time: time.Now().UTC().Format(time.RFC3339), Region: region, Resources: []string{}, Detail: json.RawMessage(detail),
	})
}

func (c *Cloud) publish(source, detailType string, detail fields) {
	for _, q := range c.queues {
		c.send(q, c.bridged(source, detailType, encode(detail)))
	}
}

// publishStateChanges announces each change of an instance's state from now on.
func (c *Cloud) publishStateChanges() {
	known := map[string]ec2types.InstanceStateName{}
	for id, i := range c.instances.byID {
		known[id] = i.now().State
	}
	c.instances.watchers = append(c.instances.watchers, func(i Instance) {
		was, seen := known[i.ID]
		known[i.ID] = i.State
		// An instance that a test sets up as running has always been so.
		if was != i.State && (seen || i.State != ec2types.InstanceStateNameRunning) {
			c.publish("aws.ec2", "EC2 Instance State-change Notification", fields{"instance-id": i.ID, "state": string(i.State)})
		}
	})
}

func (c *Cloud) publishAction(a LifecycleAction) {
	detailType, origin, destination := "EC2 Instance-terminate Lifecycle Action", "AutoScalingGroup", "EC2"
	if a.Transition == Launching {
		detailType, origin, destination = "EC2 Instance-launch Lifecycle Action", destination, origin
	}
	detail := fields{
		"LifecycleActionToken": a.Token, "AutoScalingGroupName": a.Group, "LifecycleHookName": a.Hook,
		"EC2InstanceId": a.InstanceID, "LifecycleTransition": string(a.Transition), "Origin": origin, "Destination": destination,
	}
	now := time.Now().UTC().Format(millisecondTime)
	flat := fields{"Service": "AWS Auto Scaling", "Time": now, "RequestId": a.Token, "AccountId": account}
	maps.Copy(flat, detail)
	for _, q := range c.queues {
		switch q.Delivery {
		case ViaHook:
			c.send(q, encode(flat))
		case ViaSNS:
			c.send(q, encode(fields{
				"Type": "Notification", "MessageId": c.newUUID(), "TopicArn": "arn:aws:sns:" + region + ":" + account + ":hooks",
				"Subject": "Auto Scaling:  Lifecycle action", "Timestamp": now, "Message": encode(flat),
			}))
		default:
			c.send(q, c.bridged("aws.autoscaling", detailType, encode(detail)))
		}
	}
}

func (c *Cloud) publishMaintenance(m *maintenance) {
	const code = "AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED"
	detail := healthDetail{
		ARN: "arn:aws:health:" + region + "::event/EC2/" + code + "/" + m.id, Service: "EC2", Code: code,
		Category: "scheduledChange", Status: "upcoming", Region: region, Page: "1", TotalPages: "1",
		Start: m.start.UTC().Format(http.TimeFormat), End: m.start.Add(maintenanceWindow).UTC().Format(http.TimeFormat),
		Description: []fields{{"language": "en_US", "latestDescription": "The instance is scheduled for retirement."}},
	}
	if m.cancelled {
		detail.Status = "closed"
	}
	for _, id := range m.instances {
		detail.Entities = append(detail.Entities, fields{"entityValue": id})
	}
	for _, q := range c.queues {
		c.send(q, c.bridged("aws.health", "AWS Health Event", encode(detail)))
	}
}
