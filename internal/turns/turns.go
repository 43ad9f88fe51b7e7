// Package turns shares something out by weight, as start-time fair queueing does. Each taker has a
// turn, which rises by what it takes divided by its weight, and the lowest turn goes next.
//
// Lanes at a gate, a worker's queues and the tenants in a process's line all take turns this way.
// Nothing here is safe for concurrent use.
package turns

// Turn is all that a taker has had, divided by its weight.
type Turn float64

// After gives the turn of a taker that has had amount more. A negative amount gives some back.
func (t Turn) After(amount, weight float64) Turn { return t + Turn(amount/weight) }

// Level is how far the turns have come. It keeps a taker from earning anything by being idle.
type Level struct{ reached Turn }

// Reach notes that the taker with this turn is being served.
func (l *Level) Reach(turn Turn) { l.reached = max(l.reached, turn) }

// Rejoin gives the turn of a taker that has been idle. One that has fallen
// behind starts at the level plus offset, and one that is ahead keeps its turn.
func (l *Level) Rejoin(turn, offset Turn) Turn {
	if turn < l.reached {
		return l.reached + offset
	}
	return turn
}
