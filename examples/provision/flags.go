package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"
)

const usage = `Usage:
  provision create -cluster NAME -name NAME -role ARN -subnets ID,ID [flags]
  provision delete -cluster NAME -name NAME [flags]

Flags:
`

// request is what the command line asks for.
type request struct {
	delete bool
	region string
	input  eks.CreateNodegroupInput

	keep                       bool
	timeout, undoTimeout, poll time.Duration
}

func parse(args []string, help io.Writer) (request, error) {
	var (
		req                 request
		cluster, name, role string
		size                int32 = 2
	)
	flags := flag.NewFlagSet("provision", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.StringVar(&cluster, "cluster", "", "the EKS cluster's `name`")
	flags.StringVar(&name, "name", "", "the node group's `name`")
	flags.StringVar(&req.region, "region", "", "the AWS `region`, if not the configured one")
	flags.StringVar(&role, "role", "", "the `ARN` of the nodes' IAM role")
	flags.Func("subnets", "subnet `ids`, with commas between", list(&req.input.Subnets))
	flags.Func("instance-types", "instance `types`, with commas between", list(&req.input.InstanceTypes))
	flags.Func("size", "the `number` of nodes (default 2)", func(s string) error {
		n, err := strconv.ParseUint(strings.TrimSpace(s), 10, 31)
		size = int32(n)
		return errors.Unwrap(err)
	})
	flags.BoolVar(&req.keep, "keep-on-failure", false, "keep a failed node group for inspection")
	flags.DurationVar(&req.timeout, "timeout", 30*time.Minute, "how long to wait for the node group")
	flags.DurationVar(&req.undoTimeout, "undo-timeout", 30*time.Minute, "how long to wait for a rollback")
	flags.DurationVar(&req.poll, "poll", 6*time.Second, "how often to look at the node group")

	// Flags may come before the command, or after it.
	err := flags.Parse(args)
	command := strings.ToLower(strings.TrimSpace(flags.Arg(0)))
	if err == nil && flags.NArg() > 0 {
		err = flags.Parse(flags.Args()[1:])
	}
	if errors.Is(err, flag.ErrHelp) || len(args) == 0 {
		flags.SetOutput(help)
		fmt.Fprint(help, usage)
		flags.PrintDefaults()
	}
	cluster, name, role = strings.TrimSpace(cluster), strings.TrimSpace(name), strings.TrimSpace(role)
	req.delete, req.region = command == "delete", strings.ToLower(strings.TrimSpace(req.region))
	switch {
	case err != nil:
		return req, err
	case command != "create" && !req.delete:
		return req, fmt.Errorf("the command must be create or delete, not %q", command)
	case flags.NArg() > 0:
		return req, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case cluster == "" || name == "":
		return req, errors.New("-cluster and -name are required")
	case !req.delete && (role == "" || len(req.input.Subnets) == 0):
		return req, errors.New("-role and -subnets are required to create")
	}
	req.input.ClusterName, req.input.NodegroupName, req.input.NodeRole = &cluster, &name, &role
	req.input.ScalingConfig = &types.NodegroupScalingConfig{MinSize: &size, DesiredSize: &size, MaxSize: aws.Int32(max(size, 1))}
	return req, nil
}

// list parses a flag that takes several values, and may be repeated.
func list(into *[]string) func(string) error {
	return func(s string) error {
		*into = append(*into, strings.FieldsFunc(strings.ToLower(s), func(r rune) bool { return r == ',' || unicode.IsSpace(r) })...)
		return nil
	}
}
