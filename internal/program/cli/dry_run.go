package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/program/httptask"
	"github.com/sluice/sluice/internal/status/forecast"
)

const (
	// maxKeysSummed bounds memory. Beyond it the lighter half of a limit's keys is forgotten, since only the heaviest can bind.
	maxKeysSummed = 100_000
	// keysForecast is how many of a limit's heaviest keys are looked up in the store, where some of their room may be spent.
	keysForecast = 20
)

// A workload is what some lines ask of their limits.
type workload struct {
	limiter *admit.Limiter
	lines   int64
	byLimit map[string]*limitLoad
}

type limitLoad struct {
	cost  int64
	byKey map[string]*keyLoad
}

type keyLoad struct {
	need  limit.Need // with the cost of all the key's lines
	lines int64
	pace  time.Duration // the time that its rates allow for that cost
}

func (w *workload) add(needs []limit.Need) {
	w.lines++
	for _, need := range needs {
		load := w.byLimit[need.Limit]
		if load == nil {
			load = &limitLoad{byKey: map[string]*keyLoad{}}
			w.byLimit[need.Limit] = load
		}
		key := load.byKey[need.Key]
		if key == nil {
			load.forgetLightKeys()
			key = &keyLoad{}
			load.byKey[need.Key] = key
		}
		load.cost, key.lines, key.pace = load.cost+need.Cost, key.lines+1, key.pace+w.limiter.Pace(need)
		need.Cost += key.need.Cost
		key.need = need
	}
}

// slotsOf gives the concurrency of a key, or of a pool's members together. It is zero if there is no bound.
func (w *workload) slotsOf(need limit.Need) (slots int64) {
	for _, need.Key = range limit.Members(need.Key) {
		own := w.limiter.InForce(need).Spec.Slots
		if own == 0 {
			return 0
		}
		slots += int64(own)
	}
	return slots
}

func heavierFirst(a, b *keyLoad) int {
	return cmp.Or(cmp.Compare(b.pace, a.pace), cmp.Compare(b.lines, a.lines), cmp.Compare(a.need.Key, b.need.Key))
}

// heaviestLoads picks the keys of each limit that a forecast should look at.
func heaviestLoads(byLimit map[string][]*keyLoad) (loads []forecast.Load) {
	for _, name := range slices.Sorted(maps.Keys(byLimit)) {
		keys := byLimit[name]
		slices.SortFunc(keys, heavierFirst)
		for _, key := range keys[:min(len(keys), keysForecast)] {
			loads = append(loads, forecast.Load{Need: key.need, Tasks: key.lines})
		}
	}
	return loads
}

func (l *limitLoad) forgetLightKeys() {
	if len(l.byKey) == maxKeysSummed {
		for _, key := range slices.SortedFunc(maps.Values(l.byKey), heavierFirst)[maxKeysSummed/2:] {
			delete(l.byKey, key.need.Key)
		}
	}
}

// printWorkload covers the lines that the command would call.
func (r *batchRun) printWorkload(ctx context.Context) error {
	load := &workload{limiter: admit.Of(r.limiter), byLimit: map[string]*limitLoad{}}
	for at := range r.wanted {
		if !r.lines[at].open {
			continue
		}
		payload, err := r.payload(at)
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		if load.lines == 0 {
			request, err := r.in.task.Preview(payload)
			if err != nil {
				return err
			}
			fmt.Printf("The first request, from line %d:\n\n%s\n\n", r.lines[at].number, strings.TrimSpace(request))
		}
		needs, err := r.needsOf(payload)
		if err != nil {
			return err
		}
		load.add(needs)
	}
	printLine("Lines: %d of %d", load.lines, len(r.lines))
	for _, name := range slices.Sorted(maps.Keys(load.byLimit)) {
		printLine("Cost: %d at limit %s", load.byLimit[name].cost, name)
	}
	if err := r.printDuration(ctx, load, r.in.task.Policy); err != nil {
		return err
	}
	printLine("Nothing was sent.")
	return nil
}

func (s *session) printDuration(ctx context.Context, load *workload, policy httptask.Policy) error {
	byLimit := map[string][]*keyLoad{}
	for name, limit := range load.byLimit {
		byLimit[name] = slices.Collect(maps.Values(limit.byKey))
	}
	loads := heaviestLoads(byLimit)
	binds, err := s.forecasts().Plan(ctx, forecast.Plan{Loads: loads})
	if err != nil {
		return err
	}
	binds.Estimate = underPolicy(binds.Estimate, policy)
	subject := "limit " + binds.Limit
	if binds.Key != "" {
		subject += fmt.Sprintf(", key %q", binds.Key)
	}
	if binds.At.IsZero() {
		printLine("Binds: %s", subject)
		printLine("Time: unknown, since %s", binds.Note)
		return nil
	}
	// No call has been timed, so the slots are told of apart. rounds is how many calls must be made one after another.
	slots := int64(s.cfg.Concurrency)
	rounds := (load.lines + slots - 1) / slots
	for _, key := range loads {
		if own := load.slotsOf(key.Need); own > 0 && !load.limiter.Observes(key.Need.Limit) && (key.Tasks+own-1)/own > rounds {
			slots, rounds = own, (key.Tasks+own-1)/own
		}
	}
	takes, bySlots := binds.At.Sub(s.limiter.Now()), time.Duration(rounds)*time.Second
	if binds.Limit == "" || takes <= 0 {
		printLine("Binds: no rate; all the lines fit at once")
		printLine("Time: %v if a call takes a second, with %d at a time", bySlots, slots)
		return nil
	}
	cost := load.byLimit[binds.Limit].cost
	if !binds.AllKeys {
		cost = load.byLimit[binds.Limit].byKey[binds.Key].need.Cost
	}
	printLine("Binds: %s, with a cost of %d", subject, cost)
	if takes = max(takes.Round(time.Second), time.Second); binds.AtLeast {
		printLine("Time: at least %v, since %s", takes, binds.Note)
	} else {
		printLine("Time: about %v", takes)
	}
	if bySlots > takes {
		printLine("      or %v if a call takes a second, with %d at a time", bySlots, slots)
	}
	return nil
}
