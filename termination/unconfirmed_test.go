package termination_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/belay/belay/belaytest"
)

func TestUnknownInstanceHoldsUpNoOtherNotice(t *testing.T) {
	for _, strict := range []bool{false, true} {
		inWorld(t, func(t *testing.T, w *world) {
			w.Configure(func(o *belaytest.Options) { o.StrictIDFilter = strict })
			w.Send(w.url, eventAt(time.Now().Add(-2*time.Hour), stateEvent, `"instance-id":"`+someID+`","state":"terminated"`))
			for _, id := range w.ids {
				w.Interrupt(id)
			}
			w.start(nil)
			time.Sleep(5 * time.Second)
			assert.ElementsMatch(t, w.ids, instances(w.worked()))
			assert.Empty(t, w.queued())
		})
	}
}
