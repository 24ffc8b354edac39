package main

import (
	"errors"
	"log"
	"slices"
	"strings"
	"time"

	"github.com/belay/belay"
	"github.com/belay/belay/cycle"
	"github.com/belay/belay/drain"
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

func showUndone(out *log.Logger, undone []belay.Resource) {
	for _, resource := range undone {
		out.Printf("Undone: %s", resource)
	}
}

// progress prints each event that is news, and a reminder every half minute.
func progress(out *log.Logger) func(belay.Event) {
	var last string
	began, shown := time.Now(), time.Now()
	return func(e belay.Event) {
		if e.Step == drain.StepGone || e.Step == drain.StepBlocked {
			return // the batch's own waits say as much
		}
		if e.Step == belay.StepUndo { // one line for all the steps; the end lists what they did
			e = belay.Event{Resource: belay.Resource{ID: "batch"}, Message: "undoing"}
		}
		if line := e.String(); line != last || time.Since(shown) >= 30*time.Second {
			out.Printf("%7s  %s", time.Since(began).Round(time.Second), line)
			last, shown = line, time.Now()
		}
	}
}

// conclude says how the request ended, and returns the exit code.
func conclude(out *log.Logger, err error) int {
	var failed *belay.Error
	switch {
	case err == nil:
		return exitOK
	case !errors.As(err, &failed):
		out.Printf("Failed, and nothing was changed: %v", err)
		if errors.Is(err, belay.ErrInvalid) {
			return exitUsage
		}
		return exitFailed
	case errors.Is(err, cycle.ErrStopped):
		out.Print(`Stopped. "rotate resume" carries on, and "rotate undo" forgets the rest.`)
	default:
		out.Printf("Failed: %s: %v", failed.Op, failed.Cause)
	}
	showUndone(out, failed.Undone)
	for _, left := range failed.Left {
		out.Printf("Left (%s): %s: %v\n  %s", left.State, left.Resource, left.Reason, left.Remedy)
	}
	if len(failed.Left) > 0 {
		return exitLeft
	}
	return exitFailed
}
