package admit

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/limit/counter"
)

// A call that can wait takes its tokens a moment before they open. Only one of its keys may
// choose that moment: the one that it has waited at, or else its only one. The others follow.

// askingSlack allows for a caller's timer and scheduling.
const askingSlack = 5 * time.Millisecond

// leader gives the need whose key may put the call's start off, or -1.
func (t terms) leader(c *call) int {
	keys := c.keys[:len(c.needs)]
	i := slices.IndexFunc(keys, func(k *counter.Key) bool { return len(keys) == 1 || k.KeyName() == t.line.at })
	if i < 0 || len(keys[i].Bounds().Spec.Windows) == 0 {
		return -1
	}
	return i
}

// setTimes says when the tokens of a demand must be usable, if a leader looks so far ahead.
func (t terms) setTimes(o *counter.Order, d *demandOn, ahead time.Duration) {
	leads, goesFirst := true, false
	for i, a := range d.askers {
		c := a.call
		leader := t.leader(c)
		leads = leads && leader == a.need
		goesFirst = goesFirst || leader >= 0 && leader != a.need && c.stages[leader] >= c.stages[a.need]
		if opens := c.opens; opens > 0 {
			if o.Starts == nil {
				o.Starts = make([]time.Duration, len(d.askers))
			}
			o.Starts[i], o.UsableUntil = opens, max(o.UsableUntil, c.expires)
		}
	}
	if o.Ahead, o.Follows = ahead, !leads; goesFirst { // nobody knows yet when the calls will start
		o.NeededFor += ahead
	}
	if leads && len(d.askers) == 1 && len(d.askers[0].call.needs) == 1 {
		o.Behind = int64(t.line.behind) * d.costs[0]
	}
}
