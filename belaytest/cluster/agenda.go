package cluster

import (
	"cmp"
	"container/heap"
	"time"
)

// agenda holds what the cluster will do by itself. One timer serves it all, so
// that things due at the same instant happen in the order they were planned.
type agenda struct {
	tasks   tasks
	planned int
	timer   *time.Timer
}

type task struct {
	at    time.Time
	order int
	do    func()
}

// tasks is a heap, soonest first.
type tasks []task

func (t tasks) Len() int      { return len(t) }
func (t tasks) Swap(i, j int) { t[i], t[j] = t[j], t[i] }
func (t *tasks) Push(x any)   { *t = append(*t, x.(task)) }

func (t tasks) Less(i, j int) bool {
	return cmp.Or(t[i].at.Compare(t[j].at), t[i].order-t[j].order) < 0
}

func (t *tasks) Pop() any {
	last := len(*t) - 1
	popped := (*t)[last]
	(*t)[last], *t = task{}, (*t)[:last]
	return popped
}

// after plans do, which runs with the cluster locked.
func (c *Cluster) after(d time.Duration, do func()) {
	a := &c.agenda
	a.planned++
	heap.Push(&a.tasks, task{time.Now().Add(d), a.planned, do})
}

// lock locks the cluster and brings it up to date.
func (c *Cluster) lock() {
	c.mu.Lock()
	for a := &c.agenda; len(a.tasks) > 0 && !a.tasks[0].at.After(time.Now()); {
		heap.Pop(&a.tasks).(task).do()
		c.settle()
	}
}

// unlock runs the controllers, sets the timer for the next task, and unlocks the cluster.
func (c *Cluster) unlock() {
	defer c.mu.Unlock()
	c.settle()
	a := &c.agenda
	if len(a.tasks) == 0 {
		return
	}
	wait := time.Until(a.tasks[0].at)
	if a.timer != nil {
		a.timer.Reset(wait)
		return
	}
	a.timer = time.AfterFunc(wait, func() {
		c.lock()
		c.unlock()
	})
}
