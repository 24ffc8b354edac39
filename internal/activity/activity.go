// Package activity reads an Auto Scaling group's history.
package activity

import (
	"cmp"
	"context"
	"regexp"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/belay/belay/internal/request/awsreq"
)

// Since returns a group's activities that are running, or began at or after since.
// The running ones come first, and then the newest.
func Since(ctx context.Context, client autoscaling.DescribeScalingActivitiesAPIClient, group string, since time.Time) ([]types.Activity, error) {
	var found []types.Activity
	err := awsreq.Pages(func(token *string) (*string, error) {
		in := &autoscaling.DescribeScalingActivitiesInput{AutoScalingGroupName: &group, NextToken: token}
		out, err := awsreq.Read(ctx, "autoscaling:DescribeScalingActivities", client.DescribeScalingActivities, in)
		if err != nil {
			return nil, err
		}
		for _, a := range out.Activities {
			if Finished(a) && a.StartTime != nil && a.StartTime.Before(since) {
				return nil, nil
			}
			found = append(found, a)
		}
		return out.NextToken, nil
	})
	if err != nil {
		return nil, err
	}
	return found, nil
}

// Failed reports whether an activity failed or was cancelled.
func Failed(a types.Activity) bool {
	return a.StatusCode == types.ScalingActivityStatusCodeFailed || a.StatusCode == types.ScalingActivityStatusCodeCancelled
}

// Finished reports whether an activity has ended, well or badly.
func Finished(a types.Activity) bool {
	return Failed(a) || a.StatusCode == types.ScalingActivityStatusCodeSuccessful
}

// Reason says why an activity failed.
func Reason(a types.Activity) string {
	return cmp.Or(aws.ToString(a.StatusMessage), aws.ToString(a.Description), string(a.StatusCode))
}

var idInText = regexp.MustCompile(`\bi-[0-9a-f]{8,17}\b`)

// Instance returns the id that an activity is about, which AWS gives only in its text, or "".
func Instance(a types.Activity) string { return idInText.FindString(aws.ToString(a.Description)) }
