package dispatch

import (
	"slices"
	"sync"

	"github.com/sluice/sluice/internal/limit"
)

const (
	maxEstimates = 1024
	maxSamples   = 15
	// A task that ran out of room midway is allowed a multiple of what it had tried: a large
	// one while no task of its type has finished, and a small one if those needed less.
	firstGuess, laterGuess = 8, 2
)

// estimates remember what the requests of finished tasks took beyond the tasks' own cost, so that
// a task is begun only with room to finish. A type is followed at a limit only once a task has run
// out of room there, so all other tasks get no allowance. It is safe for concurrent use.
type estimates struct {
	mu      sync.Mutex
	samples map[typeAtLimit][]int64 // oldest first
}

type typeAtLimit struct{ taskType, limit string }

// follow starts to keep samples for a type at a limit.
func (e *estimates) follow(at typeAtLimit) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if _, followed := e.samples[at]; followed {
		return
	}
	if e.samples == nil || len(e.samples) == maxEstimates {
		e.samples = map[typeAtLimit][]int64{}
	}
	e.samples[at] = nil
}

// record keeps the sample only if its type is followed at its limit.
func (e *estimates) record(at typeAtLimit, tokens int64) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if samples, followed := e.samples[at]; followed {
		e.samples[at] = append(samples[max(len(samples)-maxSamples+1, 0):], tokens)
	}
}

// allowanceFor gives what to take with a task for its requests. It goes by
// medians, so that a few large tasks do not make the rest hold room that they leave unused.
func (e *estimates) allowanceFor(c *candidate) limit.Need {
	e.mu.Lock()
	defer e.mu.Unlock()
	if allowance := c.lacked(); allowance.Cost > 0 {
		samples := slices.Sorted(slices.Values(e.samples[typeAtLimit{c.taskType, allowance.Limit}]))
		// Only tasks that needed as much as this one has shown say how much more it will need.
		first, _ := slices.BinarySearch(samples, allowance.Cost)
		switch alike := samples[first:]; {
		case len(alike) > 0:
			allowance.Cost = alike[len(alike)/2]
		case len(samples) > 0:
			allowance.Cost = max(allowance.Cost, laterGuess*c.Hold.Tried)
		default:
			allowance.Cost = max(allowance.Cost, firstGuess*c.Hold.Tried)
		}
		return allowance
	}
	for _, need := range c.needs {
		if samples := e.samples[typeAtLimit{c.taskType, need.Limit}]; len(samples) > 0 {
			if median := slices.Sorted(slices.Values(samples))[(len(samples)-1)/2]; median > 0 {
				return limit.Need{Limit: need.Limit, Key: need.Key, Cost: median}
			}
		}
	}
	return limit.Need{}
}

// Finished hears that the task's handler has succeeded, and learns from its requests.
func (p *Pickup) Finished() {
	p.didItsWork.Store(true)
	if p.task.isProbe {
		p.sendLaneHome()
	}
	task, estimates := p.task, &p.dispatcher.estimates
	if task.verdict.Admission == nil {
		return
	}
	record := func(need limit.Need) {
		estimates.record(typeAtLimit{task.taskType, need.Limit}, task.verdict.Admission.Requests(need.KeyName()).Early)
	}
	lacked := task.lacked()
	if task.Hold.Tried > 0 { // it may have been another worker that deferred it
		estimates.follow(typeAtLimit{task.taskType, lacked.Limit})
	}
	for _, need := range task.needs {
		record(need)
	}
	if lacked.Cost > 0 && !slices.ContainsFunc(task.needs, func(n limit.Need) bool { return n.Limit == lacked.Limit }) {
		record(lacked)
	}
}
