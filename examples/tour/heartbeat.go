package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay/belay/asg"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/drain"
	"github.com/belay/belay/heartbeat"
)

const attempts = 3

func heartbeatScenario() scenario {
	return scenario{
		name:  "heartbeat",
		title: "heartbeats outlive a failed drain",
		story: "A hook holds a terminating instance while its node is drained. A disruption\n" +
			"budget blocks the drain, which is tried three times.",
		arrange: func(w *world) {
			scaleIn(w)
			w.cluster.AddBudget(cluster.Budget{Workload: "db", MinAvailable: "1"})
		},
		obvious: func(ctx context.Context, p *program) error { return handleTermination(ctx, p, beatUntilDrained) },
		belay:   func(ctx context.Context, p *program) error { return handleTermination(ctx, p, holdWhileDraining) },
		left:    heartbeatsLeft,
	}
}

// scaleIn has a hook hold a terminating instance, whose node has one pod.
func scaleIn(w *world) {
	id := w.cloud.AddGroup(belaytest.Group{Name: "web", Desired: 1, Hooks: []belaytest.Hook{{Name: "drain", Timeout: time.Second}}})[0]
	w.cluster.AddWorkload(cluster.Workload{Name: "db"})
	w.cloud.ScaleIn(id)
}

// holder keeps an action alive while work runs.
type holder func(ctx context.Context, p *program, a heartbeat.Action, work func(context.Context) error) error

func handleTermination(ctx context.Context, p *program, hold holder) error {
	nodes, err := p.kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	if len(nodes.Items) == 0 {
		return errors.New("the node has gone")
	}
	node := nodes.Items[0]
	id, _ := asg.ParseProviderID(node.Spec.ProviderID)
	work := func(ctx context.Context) error {
		_, err := drain.New(p.kube).Drain(ctx, node.Name, func(o *drain.DrainOptions) { o.Timeout, o.OnEvent = 4*tick, p.show })
		return err
	}
	for attempt := range attempts {
		p.say(fmt.Sprintf("attempt %d: draining %s", attempt+1, node.Name))
		if err = hold(ctx, p, heartbeat.Action{Group: "web", Hook: "drain", InstanceID: id}, work); err == nil {
			break
		}
	}
	return err
}

func beatUntilDrained(ctx context.Context, p *program, a heartbeat.Action, work func(context.Context) error) error {
	client, drained := autoscaling.NewFromConfig(p.aws), make(chan struct{})
	p.say("starting a heartbeat goroutine")
	p.background.Go(func() {
		for ctx.Err() == nil {
			_, _ = client.RecordLifecycleActionHeartbeat(ctx, &autoscaling.RecordLifecycleActionHeartbeatInput{
				AutoScalingGroupName: &a.Group, LifecycleHookName: &a.Hook, InstanceId: &a.InstanceID,
			})
			select {
			case <-drained:
				return
			case <-time.After(2 * tick):
			}
		}
	})
	if err := work(ctx); err != nil {
		return err // the bug: only success stops the beats
	}
	close(drained)
	return nil
}

func holdWhileDraining(ctx context.Context, p *program, a heartbeat.Action, work func(context.Context) error) error {
	return heartbeat.New(autoscaling.NewFromConfig(p.aws)).Hold(ctx, a, work, func(o *heartbeat.HoldOptions) { o.OnEvent = p.show })
}

func heartbeatsLeft(w *world) (left []string) {
	recent := slices.DeleteFunc(w.cloud.Calls("autoscaling:RecordLifecycleActionHeartbeat"), func(c belaytest.Call) bool {
		return time.Since(c.At) > time.Second
	})
	if len(recent) > 0 {
		left = append(left, fmt.Sprintf("heartbeats, %d in the last second", len(recent)))
	}
	for _, a := range w.cloud.LifecycleActions() {
		if a.State == belaytest.ActionWaiting {
			left = append(left, fmt.Sprintf("instance %s, held in %s with nobody draining it", a.InstanceID, w.cloud.Instance(a.InstanceID).Lifecycle))
		}
	}
	return left
}
