package main

import (
	"context"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay/belay/asg"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/cycle"
	"github.com/belay/belay/drain"
	"github.com/belay/belay/inventory"
)

// markLasts is how long a cycle's claim outlives its process.
const markLasts = 20 * tick

func failedDrainScenario() scenario {
	return scenario{
		name:  "failed-drain",
		title: "a failed drain leaves a node outside its group",
		story: "A node is replaced: its instance is detached, another joins, and the old node is\n" +
			"drained. A disruption budget blocks the drain.",
		arrange: func(w *world) {
			oneNode(w)
			w.cluster.AddBudget(cluster.Budget{Workload: "db", MinAvailable: "1"})
		},
		obvious: detachAndDrain,
		belay:   cycleWithBelay,
		left:    strandedInstances,
	}
}

func crashScenario() scenario {
	return scenario{
		name:  "crash",
		title: "a killed process can't run its undo",
		story: "A node is being replaced, and the process is killed just after it has detached\n" +
			"the instance. Later, another process looks after the group.",
		arrange: func(w *world) {
			oneNode(w)
			w.cloud.Inject(belaytest.CrashAfter("autoscaling:DetachInstances"))
		},
		obvious: func(ctx context.Context, p *program) error {
			p.untilKilled(ctx, detachAndDrain)
			time.Sleep(5 * tick)
			return trustTheGroup(ctx, p)
		},
		belay: func(ctx context.Context, p *program) error {
			p.untilKilled(ctx, cycleWithBelay)
			p.say("waiting for the dead process's claim to run out")
			time.Sleep(markLasts + 11*tick) // its deadline is rounded up to a second
			return repair(ctx, p, inventory.KindAbandonedCycle)
		},
		left: strandedInstances,
	}
}

func oneNode(w *world) {
	w.cloud.AddGroup(belaytest.Group{Name: "web", Desired: 1})
	w.cluster.AddWorkload(cluster.Workload{Name: "db"})
}

// untilKilled runs code until its process crashes, and then starts another process.
func (p *program) untilKilled(ctx context.Context, code func(context.Context, *program) error) {
	ctx, cancel := context.WithCancel(ctx)
	dead := p.world.newProgram(p.process, p.out)
	p.background.Go(func() { _ = code(ctx, dead) }) // nobody hears a dead process's error
	<-p.process.Crashed()
	cancel()
	p.connect(p.world.cloud.NewProcess())
	p.say("the process is killed, and another starts")
}

func detachAndDrain(ctx context.Context, p *program) error {
	nodes, err := p.kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	old := nodes.Items[0]
	id, _ := asg.ParseProviderID(old.Spec.ProviderID)

	p.say(fmt.Sprintf("detaching %s, and waiting for its replacement", id))
	_, err = autoscaling.NewFromConfig(p.aws).DetachInstances(ctx, &autoscaling.DetachInstancesInput{
		AutoScalingGroupName: aws.String("web"), InstanceIds: []string{id}, ShouldDecrementDesiredCapacity: aws.Bool(false),
	})
	if err != nil {
		return err
	}
	time.Sleep(5 * tick)
	p.say("draining " + old.Name)
	if _, err := drain.New(p.kube).Drain(ctx, old.Name, briefly); err != nil {
		return err // the bug: nothing puts the instance back
	}
	_, err = ec2.NewFromConfig(p.aws).TerminateInstances(ctx, &ec2.TerminateInstancesInput{InstanceIds: []string{id}})
	return err
}

func cycleWithBelay(ctx context.Context, p *program) error {
	cycler := cycle.New(autoscaling.NewFromConfig(p.aws), ec2.NewFromConfig(p.aws), p.kube, func(o *cycle.Options) { o.PollInterval = tick })
	_, err := cycler.Cycle(ctx, "web", cycle.Selector{All: true}, func(o *cycle.CycleOptions) {
		o.Detach, o.OnEvent = true, p.show
		o.Drain = func(_ cycle.Node, d *drain.DrainOptions) { briefly(d) }
		o.ExpireAfter, o.BatchTimeout, o.UndoTimeout = markLasts, 300*tick, 30*tick
	})
	return err
}

func briefly(o *drain.DrainOptions) { o.Timeout = 4 * tick }
