package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"strings"

	"github.com/belay/belay/termination"
	"github.com/belay/belay/termination/kube"
)

// settings is what the command line asks for.
type settings struct {
	// queue is empty in metadata mode.
	queue     string
	allowFIFO bool
	// hook is this instance's own, in metadata mode.
	hook    termination.MetadataOptions
	scope   termination.Scope
	options kube.Options

	region, kubeconfig, health string
	qps                        int
	level                      slog.Level
}

func parse(args []string, usage io.Writer) (settings, error) {
	var s settings
	o := &s.options
	s.scope.Tags, o.Actions = map[string]string{}, map[termination.Kind]kube.Action{}

	f := flag.NewFlagSet("terminator", flag.ContinueOnError)
	f.SetOutput(usage)
	f.StringVar(&s.queue, "queue", "", "read the SQS queue at this `URL`")
	f.BoolVar(&s.allowFIFO, "allow-fifo", false, "accept a FIFO queue, in which one drain keeps later notices waiting")
	metadata := f.Bool("metadata", false, "read this instance's metadata service")
	f.Func("group", "handle the instances of these Auto Scaling `groups`; with -metadata, the group of -hook", list(&s.scope.Groups))
	f.Func("tag", "handle instances with this `key[=value]`; repeat it to need several", func(text string) error {
		key, value, _ := strings.Cut(text, "=")
		s.scope.Tags[key] = value
		return nil
	})
	f.BoolVar(&s.scope.AllInstances, "all", false, "handle every instance that the queue names")
	f.Func("hook", "hold and complete these lifecycle `hooks`", list(&s.scope.Hooks))
	f.Func("on", "`kind=action`: ignore, cordon or drain for terminate, spot, rebalance, state-change or maintenance; may be repeated", func(text string) error {
		kind, action, _ := strings.Cut(text, "=")
		o.Actions[termination.Kind(kind)] = kube.Action(action)
		return nil
	})
	f.BoolVar(&o.WaitForReady, "wait-for-ready", false, "hold launch hooks until the node serves")
	f.BoolVar(&o.ReadyIsEnough, "ready-is-enough", false, "with -wait-for-ready, ignore startup taints and DaemonSets")
	f.DurationVar(&o.AdviceLasts, "advice-lasts", 0, "how long a rebalance recommendation cordons a node (default 30m)")
	f.Float64Var(&o.MaxAdviceShare, "max-advice-share", 0, "the `share` of a group that such advice may cordon (default a third)")
	f.BoolVar(&o.UnlimitedAdvice, "unlimited-advice", false, "follow all advice, and never lift its cordons")
	f.StringVar(&o.NodeName, "node", "", "watch only the node of this `name`")
	f.IntVar(&o.Concurrency, "concurrency", 0, "nodes to drain at once (default 200)")
	f.DurationVar(&o.Timeout, "timeout", 0, "how long to hold a terminate hook (default as long as AWS allows)")
	f.StringVar((*string)(&o.TimeoutResult), "on-timeout", "leave", "leave, continue or abandon a terminate hook whose time is up")
	f.StringVar((*string)(&o.LaunchTimeoutResult), "on-launch-timeout", "leave", "leave, continue or abandon a launch hook that has been held for 15m")
	f.DurationVar(&o.Lead, "lead", 0, "how long before scheduled maintenance to act (default 1h)")
	f.DurationVar(&o.Visibility, "visibility", 0, "how long a crashed replica's messages stay hidden (default 30s)")
	f.BoolVar(&o.DeleteForeign, "delete-foreign", false, "delete messages about other instances")
	f.BoolVar(&o.DryRun, "dry-run", false, "log what would be done, and change nothing")
	f.StringVar(&s.region, "region", "", "AWS region (default from the environment)")
	f.StringVar(&s.kubeconfig, "kubeconfig", "", "`path` of a kubeconfig (default as kubectl, or the pod's own cluster)")
	f.IntVar(&s.qps, "qps", 200, "Kubernetes requests a second")
	f.StringVar(&s.health, "health", ":8080", "`address` of /livez and /healthz")
	f.TextVar(&s.level, "log", slog.LevelInfo, "log `level`: debug, info, warn or error")
	if err := f.Parse(args); err != nil {
		return s, err
	}

	switch s.queue = strings.TrimSpace(s.queue); {
	case f.NArg() > 0:
		return s, fmt.Errorf("unexpected argument %q", f.Arg(0))
	case s.qps < 1:
		return s, errors.New("-qps must be at least 1")
	case *metadata == (s.queue != ""):
		return s, errors.New("pass either -queue or -metadata")
	case *metadata:
		return s, s.forOneInstance()
	case len(s.scope.Groups)+len(s.scope.Tags) > 0 == s.scope.AllInstances:
		return s, errors.New("say which instances are yours: pass -group or -tag, or else -all")
	}
	return s, nil
}

// forOneInstance turns the scope's flags into this instance's hook.
func (s *settings) forOneInstance() error {
	groups, hooks := s.scope.Groups, s.scope.Hooks
	if len(s.scope.Tags) > 0 || len(hooks) > 1 || len(groups) != len(hooks) {
		return errors.New("-metadata takes no -tag, and either one -group with one -hook or neither")
	}
	if len(hooks) == 1 {
		s.hook = termination.MetadataOptions{Group: groups[0], Hook: hooks[0]}
	}
	s.scope = termination.Scope{AllInstances: true, Hooks: hooks}
	return nil
}

// list reads a flag that may be repeated, or hold several names with commas between them.
func list(names *[]string) func(string) error {
	return func(text string) error {
		*names = append(*names, strings.Split(text, ",")...)
		return nil
	}
}
