package dispatch

import (
	"testing"

	"github.com/sluice/sluice/internal/queue/lanes"
)

func TestTheSearchForUrgentTasksGoesOnWhenABacklogComesBetweenTwoBlocks(t *testing.T) {
	p := seededPlanner(4, map[string]int{"q": 1}, false)
	q, drained := p.queues[0], view{View: lanes.View{Drained: true}}
	q.watch.orders = make(chan blockOrder, 1)
	q.saw(drained, epoch)
	p.orderBlocks(epoch)

	for _, next := range []view{drained, {View: lanes.View{Pending: 1000}}} {
		<-q.watch.orders
		p.blockEnded(q, lanes.Claim{}, drained, false, epoch)
		q.saw(next, epoch) // a round's reply, before the next plan
		p.orderBlocks(epoch)
		_, goesOn := q.searchAt(searchInterval)
		if goesOn == next.Drained {
			t.Errorf("with %d tasks pending, the search goes on: %t", next.Pending, goesOn)
		}
	}
}
