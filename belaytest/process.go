package belaytest

import (
	"context"
	"sync"
	"time"
)

// Process is one program's connection to the simulated world. All the clients
// made from it die together when it crashes, while other processes carry on.
type Process struct {
	cloud   *Cloud
	serial  int64
	crashed chan struct{}
	crash   func()
}

// NewProcess returns a live process.
func (c *Cloud) NewProcess() *Process {
	crashed := make(chan struct{})
	return &Process{cloud: c, serial: c.gate.processes.Add(1), crashed: crashed, crash: sync.OnceFunc(func() { close(crashed) })}
}

// Crash makes every call of the process fail from now on, and change nothing. To
// the world that is the same as the program being killed.
func (p *Process) Crash() { p.crash() }

// Crashed returns a channel that is closed when the process crashes.
func (p *Process) Crashed() <-chan struct{} { return p.crashed }

// Serve puts one call through the cloud's latency, faults and trace. It is for
// simulated services outside this package, such as the cluster.
//
// Unless a fault refuses the call, Serve runs apply, which does the service's work.
// A read should answer as of stale ago. Serve returns apply's error, the context's,
// or one that matches an [Effect], which the service turns into its own kind of
// error. After [ApplyLate], apply runs when Serve has returned.
func (p *Process) Serve(ctx context.Context, call Call, apply func(stale time.Duration) error) error {
	call = p.steady(call)
	if err := p.wait(ctx, p.stagger(call)); err != nil {
		return err
	}
	g := &p.cloud.gate
	latency, plan := g.admit(p, &call)
	run := func() error {
		err := apply(plan.stale)
		g.record(func() { call.Applied = err == nil })
		return err
	}

	for _, do := range plan.first {
		do()
	}
	if err := p.wait(ctx, latency/2+plan.delay); err != nil {
		return err
	}
	var err error
	effect := plan.refuse
	switch {
	case plan.late > 0:
		time.AfterFunc(plan.late, func() { _ = run() }) // nobody is left to hear the answer
	case effect == "":
		err, effect = run(), plan.spoil
		for _, do := range plan.then {
			do()
		}
	}
	if effect != "" {
		g.record(func() { call.Effect = effect })
		err = p.suffer(effect, plan.denied)
	}
	if cut := p.wait(ctx, latency-latency/2); cut != nil {
		return cut
	}
	return err
}

// denial is [Denied] with the permission that was missing.
type denial struct{ action string }

func (d denial) Error() string { return "belaytest: " + d.action + " denied" }
func (d denial) Unwrap() error { return Denied }

func (p *Process) suffer(effect Effect, action string) error {
	switch effect {
	case Denied:
		return denial{action}
	case Crashed:
		p.Crash()
		return effect
	default:
		return effect
	}
}

// wait sleeps for d, and fails if the process or the context ends first.
func (p *Process) wait(ctx context.Context, d time.Duration) error {
	if d > 0 {
		timer := time.NewTimer(d)
		defer timer.Stop()
		select {
		case <-timer.C:
		case <-ctx.Done():
		case <-p.crashed:
		}
	}
	select {
	case <-p.crashed:
		return Crashed
	default:
		return ctx.Err()
	}
}
