package belaytest

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
)

const terminatingActivity = "Terminating EC2 instance: "

// activity is one scaling activity. Ending a nil or finished one does nothing.
type activity struct {
	history[types.Activity]
	serial int
}

func (c *Cloud) startActivity(g *group, description string) *activity {
	a := &activity{serial: c.next()}
	a.start(time.Now(), types.Activity{
		ActivityId: aws.String(c.newUUID()), AutoScalingGroupName: aws.String(g.now().Name), Description: &description,
		Cause: aws.String("A request or a difference between desired and actual capacity"), StartTime: aws.Time(time.Now()),
		StatusCode: types.ScalingActivityStatusCodeInProgress,
	})
	g.activities = append(g.activities, a)
	return a
}

func (a *activity) end(status types.ScalingActivityStatusCode, message string) {
	if a == nil || a.now().EndTime != nil {
		return
	}
	a.update(func(s *types.Activity) {
		s.StatusCode, s.EndTime = status, aws.Time(time.Now())
		if message != "" {
			s.StatusMessage = &message
		}
	})
}

func (a *activity) cancelLaunch() {
	a.end(types.ScalingActivityStatusCodeCancelled, "The instance was terminated before it entered service.")
}

// describeActivities lists a group's running activities and then the rest, each newest first.
func (c *Cloud) describeActivities(in *autoscaling.DescribeScalingActivitiesInput, asOf time.Time) (*autoscaling.DescribeScalingActivitiesOutput, error) {
	g, err := c.namedGroup(in.AutoScalingGroupName)
	if err != nil {
		return nil, err
	}
	size, ok := pageSize(in.MaxRecords, 100, 100)
	if !ok {
		return nil, validationError("MaxRecords must be between 1 and 100")
	}
	found := map[string]types.Activity{}
	for _, a := range g.activities {
		s, ok := a.at(asOf)
		if !ok || (len(in.ActivityIds) > 0 && !slices.Contains(in.ActivityIds, *s.ActivityId)) {
			continue
		}
		if ok, err = activityMatches(s, in.Filters); err != nil {
			return nil, err
		} else if ok {
			found[fmt.Sprintf("%t-%010d", s.EndTime != nil, math.MaxInt32-a.serial)] = s
		}
	}
	out := &autoscaling.DescribeScalingActivitiesOutput{}
	out.Activities, out.NextToken = pageOf(c, found, in.NextToken, size)
	return out, nil
}

func activityMatches(a types.Activity, filters []types.Filter) (bool, error) {
	matches := true
	for _, f := range filters {
		name := aws.ToString(f.Name)
		bound, err := time.Parse(time.RFC3339, only(f.Values))
		switch {
		case name == "Status":
			matches = matches && slices.Contains(f.Values, string(a.StatusCode))
		case name == "StartTimeLowerBound" && err == nil:
			matches = matches && !a.StartTime.Before(bound)
		case name == "StartTimeUpperBound" && err == nil:
			matches = matches && !a.StartTime.After(bound)
		default:
			return false, validationError("Filter " + name + " or its value is not correct")
		}
	}
	return matches, nil
}
