package sim

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

const (
	// recovery is how soon after a fault's end the full rate must be back.
	recovery = 5 * time.Second
	// slotLapse is how soon the concurrency slots of a dead worker must be free.
	slotLapse = 7 * time.Second
	// apiRecovery allows for a probe that hangs, the wait for the next and the climb back to the limit.
	apiRecovery = callTimeout + 6*time.Second + 4*time.Second
)

// evidence is a history with the indexes that the checks share.
type evidence struct {
	*History
	s      *Scenario
	keys   []*keyRecord
	byKey  map[limitKey]*keyRecord
	lanes  []*lane
	laneOf map[*Job]*lane
	// faulty holds each fault's span, with the time to recover from it.
	faulty []span
	gauges gauges
}

// A keyRecord is all that was admitted under one key.
type keyRecord struct {
	limitKey
	uses []use // in order of start
	// job and need are any that use the key.
	job  *Job
	need Need
	// heaviest is the highest cost of any job.
	heaviest int64
}

// A use is one call under one of its needs.
type use struct {
	*Call
	need Need
}

// refund gives the tokens that were given back, and the earliest moment at which that can have been.
func (u use) refund() (tokens int64, at time.Duration) {
	if u.Reply != Accepted {
		return 0, Never
	}
	return u.need.Refund, u.Replied
}

// A lane is the jobs that wait in one line: those of one queue or process that have the same keys.
type lane struct {
	name string
	jobs []*Job // in order of arrival
}

func (l *lane) first() *Job { return l.jobs[0] }

func newEvidence(h *History) *evidence {
	e := &evidence{History: h, s: h.Scenario, byKey: map[limitKey]*keyRecord{}, laneOf: map[*Job]*lane{}}
	e.gauges = gauges{keys: map[gaugeID]gauge{}, api: map[int]gauge{}}
	arrived := slices.DeleteFunc(slices.Clone(h.Jobs), func(j *Job) bool { return j.Arrived == Never })
	slices.SortFunc(arrived, func(a, b *Job) int { return cmp.Compare(a.Arrival, b.Arrival) })
	lanes := map[string]*lane{}
	for _, job := range arrived {
		name := laneName(job)
		if lanes[name] == nil {
			lanes[name] = &lane{name: name}
			e.lanes = append(e.lanes, lanes[name])
		}
		lanes[name].jobs = append(lanes[name].jobs, job)
		e.laneOf[job] = lanes[name]
		for _, need := range job.Type.Needs {
			e.addKey(job, need)
			for _, member := range e.s.Members {
				e.addKey(job, need.at(member))
			}
		}
	}
	for _, call := range h.Calls {
		for _, need := range call.Job.Type.Needs {
			record := e.byKey[need.keyOf(call.Job)]
			record.uses = append(record.uses, use{call, need})
			if own := e.byKey[need.at(call.Member).keyOf(call.Job)]; own != nil && own != record {
				own.uses = append(own.uses, use{call, need.at(call.Member)})
			}
		}
	}
	for _, fault := range e.s.Faults {
		disturbed := fault.span().widened(0, recovery)
		if fault.Kind == Kill {
			disturbed.to = max(disturbed.to, fault.At+slotLapse)
		}
		e.faulty = append(e.faulty, disturbed)
	}
	return e
}

// addKey leaves a pool out of keys, since only its members have bounds.
func (e *evidence) addKey(job *Job, need Need) {
	k := need.keyOf(job)
	if e.byKey[k] == nil {
		e.byKey[k] = &keyRecord{limitKey: k, job: job, need: need}
		if k.key != wholePool {
			e.keys = append(e.keys, e.byKey[k])
		}
	}
	e.byKey[k].heaviest = max(e.byKey[k].heaviest, need.cost())
}

func laneName(job *Job) string {
	parts := []string{"queue " + job.Type.queue()}
	if job.Direct {
		parts[0] = fmt.Sprintf("caller %d", job.Load)
	}
	if job.Type.Urgent {
		parts = append(parts, "urgent")
	}
	for _, need := range job.Type.Needs {
		parts = append(parts, need.keyOf(job).String())
	}
	return "[" + strings.Join(parts, ", ") + "]"
}

// roundTrips gives the time of so many round trips to Redis.
func (e *evidence) roundTrips(n int) time.Duration {
	return time.Duration(n) * max(e.s.RoundTrip, loopback)
}

// clockDoubt is the most by which the history's clock and the shared one differ.
func (e *evidence) clockDoubt() time.Duration {
	if e.s.hasFault(EmptyRedis) { // a distant process may have set it anew
		return 2*time.Millisecond + e.roundTrips(1)
	}
	return 2 * time.Millisecond
}

func anyOverlaps(spans []span, s span) bool { return slices.ContainsFunc(spans, s.overlaps) }

// lostWithRedis tells whether Redis was emptied after the job had arrived.
func (e *evidence) lostWithRedis(job *Job) bool {
	return slices.ContainsFunc(e.s.Faults, func(f Fault) bool { return f.Kind == EmptyRedis && job.Arrived <= f.span().to })
}

// diedWithWorker tells whether the call's worker was killed before it could record the call's end.
func (e *evidence) diedWithWorker(call *Call) bool {
	return slices.ContainsFunc(e.s.Faults, func(f Fault) bool {
		return f.Kind == Kill && f.Worker == call.Worker && call.Start <= f.At && f.At <= call.End+e.roundTrips(10)
	})
}

// pushbackKey gives the key that a refusal pauses and a failure counts against: the first with a pool, else the first with a key, else the first.
func pushbackKey(call *Call) (_ limitKey, limited bool) {
	job, needs := call.Job, call.Job.Type.Needs
	if i := slices.IndexFunc(needs, func(n Need) bool { return n.AnyOf }); i >= 0 {
		return needs[i].at(call.Member).keyOf(job), true
	}
	if len(needs) == 0 {
		return limitKey{}, false
	}
	return needs[max(slices.IndexFunc(needs, func(n Need) bool { return n.PerTenant }), 0)].keyOf(job), true
}
