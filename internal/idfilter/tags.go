package idfilter

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/belay/belay/internal/request/awsreq"
)

// GroupTag is the tag in which Auto Scaling names an instance's group.
const GroupTag = "aws:autoscaling:groupName"

// Tags returns the tags of each instance, and leaves out those that EC2 does not know.
func Tags(ctx context.Context, client ec2.DescribeInstancesAPIClient, ids []string) (map[string]map[string]string, error) {
	known := map[string]map[string]string{}
	return known, Each(ids, func(filter types.Filter) error {
		return awsreq.Pages(func(token *string) (*string, error) {
			in := &ec2.DescribeInstancesInput{Filters: []types.Filter{filter}, NextToken: token}
			page, err := awsreq.Read(ctx, "ec2:DescribeInstances", client.DescribeInstances, in)
			if err != nil {
				return nil, err
			}
			for _, reservation := range page.Reservations {
				for _, instance := range reservation.Instances {
					tags := map[string]string{}
					for _, tag := range instance.Tags {
						tags[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
					}
					known[aws.ToString(instance.InstanceId)] = tags
				}
			}
			return page.NextToken, nil
		})
	})
}
