package belaytest

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/belay/belay/belaytest/internal/agenda"
)

const (
	region  = "us-east-1"
	account = "123456789012"
)

// Cloud is one simulated account in one region. It is safe for concurrent use,
// and keeps no goroutine between calls.
type Cloud struct {
	gate gate // has a lock of its own

	agenda  agenda.Agenda // guards the rest
	options Options
	random  *rand.Rand
	serial  int

	nodegroups nodegroups
	groups     map[string]*group
	templates  templates
	parameters map[string]string // images, by name
	exhausted  map[string]bool   // the zones with no capacity
	instances  instances
	actions    actions
	queues     []*queue
	notices    notices
}

// New returns an empty cloud.
func New(opts ...func(*Options)) *Cloud {
	c := &Cloud{
		nodegroups: newNodegroups(),
		groups:     map[string]*group{},
		parameters: map[string]string{},
		exhausted:  map[string]bool{},
		instances:  instances{byID: map[string]*instance{}},
		notices:    newNotices(),
		actions:    actions{byInstance: map[string][]*action{}, instanceOf: map[string]string{}},
	}
	c.Configure(opts...)
	c.random = rand.New(rand.NewPCG(c.options.Seed, 1))
	c.gate.seed = c.options.Seed
	c.gate.random = rand.New(rand.NewPCG(c.options.Seed, 2))
	return c
}

// next returns a number that the cloud has not used before.
func (c *Cloud) next() int {
	c.serial++
	return c.serial
}

func (c *Cloud) newUUID() string {
	return fmt.Sprintf("00000000-0000-4000-8000-%012x", c.next())
}

func (c *Cloud) lock()   { c.agenda.Lock() }
func (c *Cloud) unlock() { c.agenda.Unlock() }

func (c *Cloud) after(d time.Duration, do func()) { c.agenda.After(d, do) }
