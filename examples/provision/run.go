package main

import (
	"context"
	"io"
	"log"
	"os"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks"

	"github.com/belay/belay/examples/internal/cli"
	"github.com/belay/belay/nodegroup"
)

// run carries a request out, and returns the exit code. The first interrupt
// cancels it, which rolls a create back. The second gives up on that.
func run(ctx context.Context, client *eks.Client, req request, interrupts <-chan os.Signal, w io.Writer) int {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	out := log.New(w, "", 0)
	done := make(chan error, 1)
	go func() { done <- provision(ctx, client, req, out) }()

	for {
		select {
		case err := <-done:
			return cli.Conclude(out, err)
		case <-interrupts:
		}
		if ctx.Err() != nil {
			cluster, name := *req.input.ClusterName, *req.input.NodegroupName
			out.Printf("Interrupted again: exiting. Node group %s/%s may be left. To see it:", cluster, name)
			out.Printf("  aws eks describe-nodegroup --cluster-name %s --nodegroup-name %s --region %s", cluster, name, client.Options().Region)
			return cli.ExitLeft
		}
		if req.delete || req.keep {
			out.Print("Interrupted: no longer waiting.")
		} else {
			out.Print("Interrupted: rolling back. Press Ctrl-C again to exit without waiting for that.")
		}
		cancel()
	}
}

func provision(ctx context.Context, client nodegroup.API, req request, out *log.Logger) error {
	groups := nodegroup.New(client, func(o *nodegroup.Options) { o.PollInterval = req.poll })
	show := cli.Progress(out)

	if req.delete {
		in := &eks.DeleteNodegroupInput{ClusterName: req.input.ClusterName, NodegroupName: req.input.NodegroupName}
		err := groups.DeleteNodegroup(ctx, in, func(o *nodegroup.DeleteOptions) { o.Timeout, o.OnEvent = req.timeout, show })
		if err == nil {
			out.Printf("Node group %s/%s is gone.", *in.ClusterName, *in.NodegroupName)
		}
		return err
	}

	group, err := groups.CreateNodegroup(ctx, &req.input, func(o *nodegroup.CreateOptions) {
		o.Timeout, o.UndoTimeout, o.KeepOnFailure, o.OnEvent = req.timeout, req.undoTimeout, req.keep, show
	})
	if err != nil {
		return err
	}
	if ctx.Err() != nil {
		out.Print("The node group was finished before it could be rolled back, so it stays.")
	}
	out.Printf("Node group is ACTIVE: %s", aws.ToString(group.NodegroupArn))
	return nil
}
