package main

import (
	"errors"
	"log"
	"slices"
	"strings"

	"github.com/belay/belay"
	"github.com/belay/belay/cycle"
	"github.com/belay/belay/drain"
	"github.com/belay/belay/examples/internal/cli"
)

func showPlan(out *log.Logger, plan cycle.Report) {
	if len(plan.Remaining) == 0 {
		out.Printf("No node of %s is to be replaced.", plan.Group)
	}
	for i, batch := range plan.Remaining {
		out.Printf("Batch %d of %d:", i+1, len(plan.Remaining))
		for _, node := range batch {
			out.Printf("  %s", node)
		}
	}
	for _, node := range plan.Skipped {
		out.Printf("Skipping %s: %s", node, node.Message)
	}
	for _, d := range plan.Drains {
		for _, blocker := range d.Blockers {
			out.Printf("May hold up %s: %s", d.Node, blocker)
		}
	}
	for _, warning := range plan.Warnings {
		out.Printf("Warning: %s", warning)
	}
	if plan.RaisedMax > 0 {
		out.Printf("The maximum size is raised to %d meanwhile.", plan.RaisedMax)
	}
}

func showStatus(out *log.Logger, status cycle.Report) {
	if status.Mark.State == belay.MarkNone {
		out.Printf("No run of %s is unfinished.", status.Group)
		return
	}
	out.Print(strings.TrimSpace("The run is " + string(status.Mark.State) + ". " + status.Mark.Problem))
	showTally(out, status)
}

func showTally(out *log.Logger, r cycle.Report) {
	out.Printf("Nodes: %d replaced, %d skipped, %d remaining.", len(r.Replaced), len(r.Skipped), len(slices.Concat(r.Remaining...)))
}

// progress leaves out the events that would only repeat others.
func progress(out *log.Logger) func(belay.Event) {
	show, begun := cli.Progress(out), false
	return func(e belay.Event) {
		_, warning := e.Detail.(cycle.Warning)
		if begun = begun || !warning; !begun { // the plan has shown it
			return
		}
		switch e.Step {
		case drain.StepGone, drain.StepBlocked: // the batch's own waits say as much
		case belay.StepUndo: // one line for all the steps; the end lists what they did
			show(belay.Event{Resource: belay.Resource{ID: "batch"}, Message: "undoing"})
		default:
			show(e)
		}
	}
}

// conclude says how the request ended, and returns the exit code.
func conclude(out *log.Logger, err error) int {
	if errors.Is(err, cycle.ErrStopped) {
		out.Print(`Stopped. "rotate resume" carries on, and "rotate undo" forgets the rest.`)
		return cli.ShowLeft(out, belay.Leftovers(err))
	}
	return cli.Conclude(out, err)
}
