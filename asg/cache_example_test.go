package asg_test

import (
	"context"
	"fmt"
	"log"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"github.com/belay/belay/asg"
	"github.com/belay/belay/belaytest"
)

func ExampleCache() {
	cloud := belaytest.New()
	ids := cloud.AddGroup(belaytest.Group{Name: "web", Desired: 2, Tags: map[string]string{"cluster": "prod"}})
	cloud.ScaleIn(ids[1])

	selector := asg.Selector{TagSets: []map[string]string{{"cluster": "prod"}}}
	cache, err := asg.NewCache(context.Background(), autoscaling.NewFromConfig(cloud.Config()), selector)
	if err != nil {
		log.Fatal(err)
	}
	// A long-running program keeps it fresh with cache.Run.

	for _, id := range []string{"aws:///us-east-1a/" + ids[0], ids[1], "i-0123456789abcdef0", "eks-hybrid:///us-east-1/prod/n1"} {
		fmt.Println(cache.HasInstance(id), cache.Lookup(id))
	}
	// Output:
	// true present
	// false leaving
	// false unknown
	// false not-ec2
}

func ExampleParseProviderID() {
	fmt.Println(asg.ParseProviderID("aws:///us-east-1a/i-0123456789abcdef0"))
	// Output: i-0123456789abcdef0 true
}
