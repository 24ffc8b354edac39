package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/belay/belay/cycle"
	"github.com/belay/belay/drain"
)

const usage = `Usage:
  rotate plan   -group NAME CHOICE [flags]   show what run would do
  rotate run    -group NAME CHOICE [flags]   replace the chosen nodes
  rotate resume -group NAME [flags]          carry on a run that was stopped or killed
  rotate undo   -group NAME [flags]          take its current batch back instead
  rotate status -group NAME                  show how far a run has got

CHOICE is one or more of -nodes, -selector, -outdated and -all.

Flags:
`

type command string

const (
	commandPlan   command = "plan"
	commandRun    command = "run"
	commandResume command = "resume"
	commandUndo   command = "undo"
	commandStatus command = "status"
)

// request is what the command line asks for.
type request struct {
	command                   command
	region, kubeconfig, group string

	nodes   cycle.Selector
	manager cycle.Options
	cycle   cycle.CycleOptions
	drain   drain.DrainOptions
}

func parse(args []string, help io.Writer) (request, error) {
	var req request
	flags := req.flags()
	// Flags may come before the command, or after it.
	err := flags.Parse(args)
	if req.command = command(strings.ToLower(flags.Arg(0))); err == nil && flags.NArg() > 0 {
		err = flags.Parse(flags.Args()[1:])
	}
	if errors.Is(err, flag.ErrHelp) {
		fmt.Fprint(help, usage)
		flags.SetOutput(help)
		flags.PrintDefaults()
	}

	chosen := len(req.nodes.Nodes) > 0 || strings.TrimSpace(req.nodes.Labels) != "" || req.nodes.Outdated || req.nodes.All
	starts := req.command == commandPlan || req.command == commandRun
	switch {
	case err != nil:
	case !starts && !slices.Contains([]command{commandResume, commandUndo, commandStatus}, req.command):
		err = fmt.Errorf("the command is %q, not plan, run, resume, undo or status; see -help", req.command)
	case flags.NArg() > 0:
		err = fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case strings.TrimSpace(req.group) == "":
		err = errors.New("-group is required")
	case starts && !chosen:
		err = errors.New("choose nodes with -nodes, -selector, -outdated or -all")
	case !starts && chosen:
		err = fmt.Errorf("%s takes no choice of nodes: that was made when the run began", req.command)
	}
	return req, err
}

func (req *request) flags() *flag.FlagSet {
	flags := flag.NewFlagSet("rotate", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.StringVar(&req.group, "group", "", "the Auto Scaling group's `name`")
	flags.StringVar(&req.region, "region", "", "the AWS `region`, if not the configured one")
	flags.StringVar(&req.kubeconfig, "kubeconfig", "", "the kubeconfig's `path`, if not the usual one")
	flags.StringVar(&req.manager.Namespace, "namespace", "kube-system", "the `namespace` of the group's Lease")

	flags.Func("nodes", "Node `names` or instance ids, with commas between", func(s string) error {
		names := split(s)
		if req.nodes.Nodes = append(req.nodes.Nodes, names...); len(names) == 0 {
			return errors.New("it names no node")
		}
		return nil
	})
	flags.StringVar(&req.nodes.Labels, "selector", "", "a label `selector` for Nodes")
	flags.BoolVar(&req.nodes.Outdated, "outdated", false, "choose instances that are not on the group's launch template version or image")
	flags.BoolVar(&req.nodes.All, "all", false, "choose every node")

	flags.Func("batch", "how many nodes at a time, as a `number` or a share such as 10% (default 1)", req.setBatch)
	flags.BoolVar(&req.cycle.Detach, "detach", false, "detach old instances, in place of raising the desired size")
	flags.BoolVar(&req.cycle.RaiseMax, "raise-max", false, "raise the group's maximum meanwhile, if need be")
	flags.BoolVar(&req.cycle.KeepOnFailure, "keep-on-failure", false, "leave a failed batch as it is")
	flags.BoolVar(&req.drain.AllowUnmanaged, "allow-unmanaged", false, "remove pods that have no controller")
	flags.BoolVar(&req.drain.AllowEmptyDir, "allow-empty-dir", false, "remove pods whose emptyDir data will be lost")
	flags.Func("disable", "`features` to turn off, with commas between, such as zones,taint", func(s string) error {
		for _, name := range split(s) {
			req.cycle.Disable = append(req.cycle.Disable, cycle.Feature(name))
		}
		return nil
	})

	flags.DurationVar(&req.cycle.BatchTimeout, "timeout", 45*time.Minute, "how long a batch may take")
	flags.DurationVar(&req.cycle.ReadyTimeout, "ready-timeout", 15*time.Minute, "how long to wait for Ready replacements")
	flags.DurationVar(&req.cycle.RecoveryTimeout, "recovery-timeout", 10*time.Minute, "how long the workloads that left a batch may be short of Ready pods")
	flags.DurationVar(&req.cycle.MinReadyTime, "min-ready", 0, "how long a moved pod must be Ready to count (default 10s, or two polls if that is less)")
	flags.DurationVar(&req.cycle.UndoTimeout, "undo-timeout", 15*time.Minute, "how long undoing a batch may take")
	flags.DurationVar(&req.cycle.ExpireAfter, "expire-after", 5*time.Minute, "how long after being killed this run is taken for dead")
	flags.DurationVar(&req.manager.PollInterval, "poll", 5*time.Second, "how often to poll a batch")
	return flags
}

func split(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

func (req *request) setBatch(text string) error {
	digits, share := strings.CutSuffix(strings.TrimSpace(text), "%")
	percent, percentErr := strconv.ParseFloat(strings.TrimSpace(digits), 64)
	size, sizeErr := strconv.Atoi(digits)
	switch {
	case share && percentErr == nil && percent > 0 && percent <= 100:
		req.cycle.BatchSize, req.cycle.BatchShare = 0, percent/100
	case !share && sizeErr == nil && size > 0:
		req.cycle.BatchSize, req.cycle.BatchShare = size, 0
	default:
		return errors.New("it is neither a positive whole number nor a share up to 100%")
	}
	return nil
}
