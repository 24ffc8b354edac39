package belay_test

import (
	"errors"
	"fmt"

	"github.com/belay/belay"
)

func ExampleLeftovers() {
	// What a create returns when its role may not describe node groups.
	var err error = &belay.Error{
		Op:    "create node group prod/gpu",
		Cause: fmt.Errorf("waiting: eks:DescribeNodegroup %w", belay.ErrDenied),
		Left: []belay.Leftover{{
			Resource: belay.Resource{Kind: belay.KindNodegroup, Scope: "prod", ID: "gpu"},
			State:    belay.LeftGoing,
			Reason:   errors.New("delete was accepted but could not be confirmed"),
			Remedy:   "aws eks describe-nodegroup --cluster-name prod --nodegroup-name gpu",
		}},
	}

	fmt.Println("denied:", errors.Is(err, belay.ErrDenied), "retryable:", belay.Retryable(err))
	for _, left := range belay.Leftovers(err) {
		fmt.Printf("%s is %s; run: %s\n", left.Resource, left.State, left.Remedy)
	}
	// Output:
	// denied: true retryable: false
	// node group prod/gpu is going; run: aws eks describe-nodegroup --cluster-name prod --nodegroup-name gpu
}
