package belaytest

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"
)

// Delivery is the way by which lifecycle actions reach a [Queue].
type Delivery string

// The ways. Every other notice comes through EventBridge.
const (
	ViaEventBridge Delivery = "eventbridge"
	ViaHook        Delivery = "hook" // the queue is the hook's own target
	ViaSNS         Delivery = "sns"  // the hook's target is a topic
)

// Queue is an SQS standard queue. It gets every notice that the cloud issues
// after it is added: lifecycle actions, changes of an instance's state, and those
// of [Cloud.Interrupt], [Cloud.RecommendRebalance] and [Cloud.ScheduleMaintenance].
type Queue struct {
	Name string
	// Visibility is how long a receive that names no time hides a message. Zero means 30 s.
	Visibility time.Duration
	// Delivery is, if empty, ViaEventBridge.
	Delivery Delivery
	// MaxReceives, if set, is the redrive policy: a message that has been received
	// so often goes to [Cloud.DeadLetters] and is not delivered again.
	MaxReceives int
	// Duplicates is the share of messages, from 0 to 1, that are queued twice.
	Duplicates float64
	// EntryFailures is the share of a batch's entries that fail inside a good reply.
	EntryFailures float64
}

// Message is a message in a [Queue].
type Message struct {
	ID, Body string
	Sent     time.Time
	// Receives counts its deliveries.
	Receives int
	// Hidden is true from a receive until its visibility runs out.
	Hidden bool
}

type message struct {
	Message
	serial      int
	received    time.Time
	hiddenUntil time.Time
}

// handle is the receipt handle of the latest delivery.
func (m *message) handle() string { return fmt.Sprintf("%s/%d", m.ID, m.Receives) }

type queue struct {
	Queue
	url      string
	messages map[string]*message
	visible  []*message // oldest first; may still list deleted ones
	dead     []Message
	arrival  chan struct{} // closed and replaced when a message becomes visible
}

// AddQueue creates a queue, and returns its URL.
func (c *Cloud) AddQueue(spec Queue) string {
	c.lock()
	defer c.unlock()
	url := queueURL(spec.Name)
	if _, taken := c.queueAt(url); taken || spec.Name == "" {
		panic(fmt.Sprintf("belaytest: queue name %q is empty or taken", spec.Name))
	}
	if len(c.queues) == 0 {
		c.publishStateChanges()
	}
	spec.Visibility, spec.Delivery = cmp.Or(spec.Visibility, 30*time.Second), cmp.Or(spec.Delivery, ViaEventBridge)
	c.queues = append(c.queues, &queue{Queue: spec, url: url, messages: map[string]*message{}, arrival: make(chan struct{})})
	return url
}

// Send puts a message in the queue with the given URL.
func (c *Cloud) Send(url, body string) {
	c.lock()
	defer c.unlock()
	c.send(c.mustQueue(url), body)
}

// Messages returns what a queue holds, hidden or not, oldest first.
func (c *Cloud) Messages(url string) []Message {
	c.lock()
	defer c.unlock()
	var all []Message
	bySerial := func(a, b *message) int { return a.serial - b.serial }
	for _, m := range slices.SortedFunc(maps.Values(c.mustQueue(url).messages), bySerial) {
		all = append(all, m.Message)
	}
	return all
}

// DeadLetters returns what a queue's redrive policy has taken out of it.
func (c *Cloud) DeadLetters(url string) []Message {
	c.lock()
	defer c.unlock()
	return slices.Clone(c.mustQueue(url).dead)
}

func queueURL(name string) string { return "http://127.0.0.1:1/" + account + "/" + name }

func (c *Cloud) queueAt(url string) (*queue, bool) {
	if i := slices.IndexFunc(c.queues, func(q *queue) bool { return q.url == url }); i >= 0 {
		return c.queues[i], true
	}
	return nil, false
}

func (c *Cloud) mustQueue(url string) *queue {
	q, ok := c.queueAt(url)
	if !ok {
		panic(fmt.Sprintf("belaytest: no queue at %q", url))
	}
	return q
}

// chance draws nothing for a share of zero, so that it leaves other seeded choices alone.
func (c *Cloud) chance(share float64) bool { return share > 0 && c.random.Float64() < share }

func (c *Cloud) send(q *queue, body string) (id string) {
	if c.chance(q.Duplicates) {
		c.enqueue(q, body)
	}
	return c.enqueue(q, body)
}

func (c *Cloud) enqueue(q *queue, body string) (id string) {
	m := &message{serial: c.next(), Message: Message{ID: c.newUUID(), Body: body, Sent: time.Now()}}
	q.messages[m.ID] = m
	q.show(m)
	return m.ID
}

func (q *queue) show(m *message) {
	m.Hidden = false
	q.visible = append(q.visible, m)
	close(q.arrival)
	q.arrival = make(chan struct{})
}

// hide keeps a message invisible for d from now, whatever was asked before.
func (c *Cloud) hide(q *queue, m *message, d time.Duration) {
	m.Hidden, m.hiddenUntil = true, time.Now().Add(d)
	c.after(d, func() {
		if q.messages[m.ID] == m && m.Hidden && !m.hiddenUntil.After(time.Now()) {
			q.show(m)
		}
	})
}

// take delivers up to limit visible messages.
func (c *Cloud) take(q *queue, limit int, visibility time.Duration) []*message {
	var taken []*message
	for len(q.visible) > 0 && len(taken) < limit {
		m := q.visible[0]
		q.visible = q.visible[1:]
		switch {
		case q.messages[m.ID] != m:
		case q.MaxReceives > 0 && m.Receives >= q.MaxReceives:
			delete(q.messages, m.ID)
			q.dead = append(q.dead, m.Message)
		default:
			m.Receives, m.received = m.Receives+1, time.Now()
			c.hide(q, m, cmp.Or(visibility, q.Visibility))
			taken = append(taken, m)
		}
	}
	return taken
}
