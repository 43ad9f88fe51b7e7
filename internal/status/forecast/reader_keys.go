package forecast

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/ledger"
	"github.com/sluice/sluice/internal/queue"
)

// keysReadAtOnce may be many, since the limiter puts its calls into shared round trips.
const keysReadAtOnce = 128

// keyStates is the keys as they stood at one time.
type keyStates struct {
	now    time.Time
	byGate map[queue.Gate]*keyState
	// wider has the whole limits and the task types that the API holds or slows.
	wider map[scope]*keyState
}

// A scope is a whole limit or, with taskType, one type under it.
type scope struct{ limit, taskType string }

// widerDemands gives what tasks of a type ask of the scopes that they share with other keys. Those count calls, not tokens.
func (keys keyStates) widerDemands(limit, taskType string, weight, copies float64) (demands []demand) {
	for _, s := range slices.Compact([]scope{{limit, ""}, {limit, taskType}}) {
		if state := keys.wider[s]; state != nil {
			demands = append(demands, demand{state, 1, weight, copies})
		}
	}
	return demands
}

// A keyState is one key of a limit, as resources.
type keyState struct {
	// rates are its windows and its learnt rate. The ordinary ones do not bound urgent tasks.
	rates, ordinaryRates []*resource
	// concurrency has its slots, and then those for tasks that are not urgent.
	concurrency []*pool
	// pausedFor is in seconds.
	pausedFor   float64
	pausedBy    cause
	stop, doubt obstacle
	// tight means that the key has lately held tasks back, or may have.
	tight bool
}

// readKeys reads each key once, in the tier of its last need.
func (r *Reader) readKeys(ctx context.Context, needs []limit.Need) (keyStates, error) {
	readings := map[queue.Gate]*limit.Reading{}
	var group errgroup.Group
	group.SetLimit(keysReadAtOnce)
	for _, need := range slices.Backward(withMembers(needs)) {
		gate, reading := queue.GateOf(need.Limit, need.Key), &limit.Reading{Limit: need.Limit}
		if readings[gate] != nil {
			continue
		}
		if readings[gate] = reading; r.limiter.Declares(need.Limit) {
			group.Go(func() (err error) {
				*reading, err = r.limiter.Read(ctx, limit.Need{Limit: need.Limit, Key: need.Key, Tier: need.Tier})
				return err
			})
		}
	}
	if err := group.Wait(); err != nil {
		return keyStates{}, err
	}
	scopes, err := r.limiter.ReadScopes(ctx)
	if err != nil {
		return keyStates{}, err
	}
	keys := keyStates{r.limiter.Now(), map[queue.Gate]*keyState{}, map[scope]*keyState{}}
	for _, reading := range scopes {
		reading.Bounds = &limit.Bounds{}
		keys.wider[scope{reading.Limit, reading.Type}] = r.keyOf(&reading, keys.now, true)
	}
	for gate, reading := range readings {
		keys.byGate[gate] = r.keyOf(reading, keys.now, false)
	}
	keys.addPools(needs)
	return keys, nil
}

func (r *Reader) keyOf(state *limit.Reading, now time.Time, isWider bool) *keyState {
	const nearlyFull = 0.8
	k := &keyState{}
	because := func(reason string, allKeys bool) cause {
		if allKeys || isWider {
			return cause{reason, state.Limit, "", true, state.Type}
		}
		return cause{reason, state.Limit, state.Key, false, ""}
	}
	if state.Bounds == nil {
		k.doubt = obstacle{cause{Rate, state.Limit, "", true, ""}, "this config has no limit " + state.Limit}
	}
	if state.Bounds == nil || state.Observe {
		return k
	}
	for _, w := range state.Outlooks() {
		if rate := (&resource{cause: because(Rate, false), supply: window(w, now)}); w.Ordinary {
			k.ordinaryRates = append(k.ordinaryRates, rate)
		} else {
			k.rates = append(k.rates, rate)
		}
		k.tight = k.tight || float64(w.Used+1) >= nearlyFull*float64(w.Size)
	}
	if state.API.LearntRate > 0 {
		k.rates, k.tight = append(k.rates, &resource{cause: because(LearntRate, false), supply: learnt(state.State)}), true
	}
	if spec := &state.Bounds.Spec; spec.Slots > 0 {
		all, running := int64(spec.Slots), int64(state.Running)
		k.concurrency, k.tight = []*pool{newPool(because(Concurrency, false), all, running), newPool(because(Concurrency, false), all-spec.Reserved(all), running)}, true
	}
	ends := max(state.OperatorPause, state.PausedUntil)
	pause := because(Pause, r.limiter.RulesOf(state.Limit).LimitPause() == ends)
	switch outage := because(Outage, state.AllKeys); {
	case state.API.IsDown():
		k.stop = obstacle{outage, "the API behind " + outage.subject() + " is " + state.API.Breaker.Condition(outage.key == "" && outage.taskType == "")}
	case ends == limit.UntilResumed:
		k.stop = obstacle{pause, pause.subject() + " is paused until resumed"}
	case ends > now.UnixMicro():
		k.pausedFor, k.pausedBy = time.UnixMicro(ends).Sub(now).Seconds(), pause
	}
	return k
}

// A demand is what each task of a lane asks of a key.
type demand struct {
	*keyState
	cost, weight, copies float64
}

func (d demand) isTight() bool { return d.tight || d.pausedFor > 0 || d.stop.note != "" }

func (d demand) ratesFor(urgent bool) []*resource {
	if urgent {
		return d.rates
	}
	return slices.Concat(d.rates, d.ordinaryRates)
}

// pass puts a lane in the turns at its keys, unless one of them stops it. run is how many seconds a task runs, or 0 if that is not known.
func (l *lane) pass(demands []demand, run float64) {
	for _, d := range demands {
		l.stop, l.doubt = cmp.Or(l.stop, d.stop), cmp.Or(l.doubt, d.doubt)
		for _, rate := range d.ratesFor(l.urgent) {
			if rate.cause.reason == Rate && d.cost > rate.burst {
				l.stop = cmp.Or(l.stop, obstacle{rate.cause, "a task costs more than " + rate.cause.subject() + " admits at once"})
			}
		}
	}
	if l.stop.note != "" {
		return
	}
	for _, d := range demands {
		if d.pausedFor > l.from {
			l.from, l.pausedBy = d.pausedFor, d.pausedBy
		}
		for _, rate := range d.ratesFor(l.urgent) {
			l.use(rate, d.cost, d.cost/d.weight, d.copies)
		}
		for i, slots := range d.concurrency {
			if i == 0 || !l.urgent {
				slots.admit(l, run, usualTurnaround, d.cost/d.weight, d.copies)
			}
		}
	}
}

// suspects lists keys that may take long with few tasks: those that are down, slowed or paused, or have slow bounds of their own.
func (r *Reader) suspects(ctx context.Context) (gates []queue.Gate, err error) {
	const most = 100 // of each kind
	byOperators, byAPIs, err := r.limiter.Pauses(ctx)
	if err != nil {
		return nil, err
	}
	troubled, err := r.limiter.Troubled(ctx)
	for _, key := range troubled {
		gates = append(gates, queue.GateOf(key.Limit, key.Key))
	}
	slices.SortFunc(byOperators, func(a, b ledger.PausedKey) int { return cmp.Compare(b.Ends, a.Ends) })
	for _, key := range slices.Concat(byOperators[:min(len(byOperators), most)], byAPIs) {
		gates = append(gates, queue.GateOf(key.Limit, key.Key))
	}
	for _, name := range r.limiter.Names() {
		paces := map[string]time.Duration{}
		for key := range r.limiter.RulesOf(name).ByKey {
			paces[key] = r.limiter.Pace(limit.Need{Limit: name, Key: key})
		}
		slowest := slices.SortedFunc(maps.Keys(paces), func(a, b string) int { return cmp.Compare(paces[b], paces[a]) })
		for _, key := range slowest[:min(len(slowest), most)] {
			gates = append(gates, queue.GateOf(name, key))
		}
	}
	return slices.Clip(gates), err
}
