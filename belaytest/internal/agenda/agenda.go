// Package agenda is the lock and the clock of a simulated world.
package agenda

import (
	"cmp"
	"container/heap"
	"sync"
	"time"
)

// Agenda guards a world, and holds what that will do by itself. One timer serves
// it all, so that things due at the same instant happen in the order they were
// planned, and no goroutine waits.
type Agenda struct {
	// Settle, if set, lets the world react after each task and before each Unlock.
	Settle func()

	mu      sync.Mutex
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

// After plans do, which runs under the lock. The caller holds it.
func (a *Agenda) After(d time.Duration, do func()) {
	a.planned++
	heap.Push(&a.tasks, task{time.Now().Add(d), a.planned, do})
}

// Lock locks the world and brings it up to date.
func (a *Agenda) Lock() {
	a.mu.Lock()
	for len(a.tasks) > 0 && !a.tasks[0].at.After(time.Now()) {
		heap.Pop(&a.tasks).(task).do()
		a.settle()
	}
}

// Unlock sets the timer for the next task, and unlocks the world.
func (a *Agenda) Unlock() {
	defer a.mu.Unlock()
	switch a.settle(); {
	case len(a.tasks) == 0:
	case a.timer != nil:
		a.timer.Reset(time.Until(a.tasks[0].at))
	default:
		a.timer = time.AfterFunc(time.Until(a.tasks[0].at), func() {
			a.Lock()
			defer a.Unlock()
		})
	}
}

func (a *Agenda) settle() {
	if a.Settle != nil {
		a.Settle()
	}
}
