package main

import (
	"context"
	"io"
	"log"
	"os"
	"sync"
	"syscall"

	"github.com/belay/belay/cycle"
	"github.com/belay/belay/drain"
	"github.com/belay/belay/examples/internal/cli"
)

// run carries a request out, and returns the exit code. The first interrupt cancels
// it, which undoes the current batch. The second gives up on that.
func run(ctx context.Context, m *cycle.Manager, req request, signals <-chan os.Signal, w io.Writer) int {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	out, stopped := log.New(w, "", 0), make(chan struct{})
	stop := sync.OnceFunc(func() { close(stopped) })
	req.cycle.Stop, req.cycle.OnEvent = stopped, progress(out)
	done := make(chan error, 1)
	go func() { done <- rotate(ctx, m, req, out) }()

	for {
		select {
		case err := <-done:
			return conclude(out, err)
		case signal := <-signals:
			switch {
			case ctx.Err() != nil:
				out.Printf("Interrupted again: exiting. A batch may be left half done. In %s, \"rotate undo\" can take it back.", req.cycle.ExpireAfter)
				return cli.ExitLeft
			case signal == syscall.SIGQUIT:
				out.Print("Stopping after this batch.")
				stop()
			case req.cycle.KeepOnFailure:
				out.Print("Interrupted: leaving this batch as it is.")
				cancel()
			default:
				out.Print("Interrupted: undoing this batch. Press Ctrl-C again to exit without waiting for that.")
				cancel()
			}
		}
	}
}

func rotate(ctx context.Context, m *cycle.Manager, req request, out *log.Logger) error {
	options := func(o *cycle.CycleOptions) {
		*o = req.cycle
		o.Drain = func(_ cycle.Node, d *drain.DrainOptions) { *d = req.drain }
	}
	var report cycle.Report
	var err error
	switch req.command {
	case commandStatus:
		if report, err = m.Inspect(ctx, req.group); err == nil {
			showStatus(out, report)
		}
		return err
	case commandUndo:
		if report, err = m.Undo(ctx, req.group, options); err == nil {
			cli.ShowUndone(out, report.Undone)
			out.Print("Nothing is left to undo.")
		}
		return err
	case commandResume:
		report, err = m.Resume(ctx, req.group, options)
	default:
		// The plan checks every node's pods, where a run checks a batch's as it comes to it.
		report, err = m.Cycle(ctx, req.group, req.nodes, options, func(o *cycle.CycleOptions) { o.DryRun, o.OnEvent = true, nil })
		if err != nil {
			return err
		}
		if showPlan(out, report); req.command == commandPlan || len(report.Remaining) == 0 {
			return nil
		}
		report, err = m.Cycle(ctx, req.group, req.nodes, options)
	}
	if err == nil || len(report.Replaced) > 0 {
		showTally(out, report)
	}
	return err
}
