package forecast_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/sim"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

var seeds = flag.Int("seeds", 6, "how many steady scenarios to judge the forecasts by")

// steadyScenario is a backlog that nothing joins, under limits that do not change. Any of them, or the slots, may hold it.
func steadyScenario(seed uint64) sim.Scenario {
	random := rand.New(rand.NewPCG(seed, 0))
	oneIn := func(n int) bool { return random.IntN(n) == 0 }
	between := func(least, most int) int { return least + random.IntN(most-least+1) }
	rateOf := func(perSecond int) []throttle.Rate {
		rate := throttle.Rate{Count: int64(perSecond), Per: time.Second, Window: []throttle.Window{throttle.Sliding, throttle.Fixed, throttle.Bucket}[random.IntN(3)]}
		if rate.Window == throttle.Bucket {
			rate.Burst = rate.Count
		}
		return []throttle.Rate{rate}
	}
	cost := between(1, 3)
	shared, own := throttle.Limit{Rates: rateOf(cost * between(4, 10))}, throttle.Limit{Rates: rateOf(between(1, 4))}
	s := sim.Scenario{
		Length: 100 * time.Second, Workers: between(1, 2), Slots: between(4, 10), RoundTrip: time.Duration(between(0, 20)) * time.Millisecond,
		Types: []sim.TaskType{{
			Name: "send", Takes: time.Duration(between(10, 200)) * time.Millisecond,
			Needs: []sim.Need{{Limit: "own", PerTenant: true}, {Limit: "shared", Cost: int64(cost)}},
		}},
	}
	switch seed % 6 { // so that a few seeds cover every feature
	case 0:
		s.ProTenants = sim.Tenants{Count: between(1, 3)}
		own.Tiers = map[string]throttle.Override{sim.Pro: {Rates: rateOf(6), Weight: float64(between(2, 4))}}
	case 1:
		s.Slots, s.Types[0].Takes = between(2, 4), time.Duration(between(700, 1200))*time.Millisecond
	case 2:
		shared.Concurrency, s.Types[0].Takes = between(2, 4), time.Duration(between(300, 700))*time.Millisecond
	case 3:
		s.API = sim.API{Allows: between(4, 6)}
		shared.Rates, s.Types[0].Needs = rateOf(15), []sim.Need{{Limit: "shared"}}
	case 4:
		s.Queues = map[string]int{"default": 1, "bulk": 1}
	case 5:
		if oneIn(2) {
			shared.Reserve = 0.25
		}
	}
	other := s.Types[0]
	other.Name, other.Urgent = "other", seed%6 == 5
	if s.Queues != nil {
		other.Queue = "bulk"
	}
	s.Types = append(s.Types, other)
	s.Limits = map[string]throttle.Limit{"shared": shared, "own": own}
	var tenants int
	for _, load := range []sim.Load{
		{Type: "send", Tenants: sim.Tenants{Count: between(1, 2)}, Each: between(30, 50)},
		{Type: "send", Tenants: sim.Tenants{Count: between(2, 8)}, Each: between(10, 18)},
		{Type: "other", Tenants: sim.Tenants{Count: between(1, 2)}, Each: between(15, 30)},
	} {
		if load.Tenants.First = tenants; oneIn(2) {
			load.Via = sim.SluiceClient
		}
		s.Loads, tenants = append(s.Loads, load), tenants+load.Tenants.Count
	}
	if seed%12 == 6 { // more lanes than are read
		shared.Rates = rateOf(cost * 30)
		s.Slots, s.Limits["shared"] = 10, shared
		s.Loads = append(s.Loads,
			sim.Load{Type: "send", Tenants: sim.Tenants{First: tenants, Count: 300}, Each: 3},
			sim.Load{Type: "send", Tenants: sim.Tenants{First: tenants, Count: 30}, Each: 5})
	}
	return s
}

// An answer is one time that was shown, and the jobs that it was about.
type answer struct {
	what  string
	asked time.Duration
	worker.Backlog
	covers func(*sim.Job) bool
}

// answersOf gathers the times of every limit and listed key, and of some tasks.
func answersOf(ctx context.Context, t *testing.T, f *sim.Fleet, query worker.StatusQuery, jobs ...int) (answers []answer) {
	status, err := f.Inspector().Status(ctx, query)
	if err != nil {
		t.Error(err)
	}
	under := func(limit string, hasKey func(string) bool) func(*sim.Job) bool {
		return func(job *sim.Job) bool {
			return slices.ContainsFunc(job.Type.Needs, func(n sim.Need) bool {
				return n.Limit == limit && (!n.PerTenant || hasKey(sim.TenantKey(job.Tenant)))
			})
		}
	}
	if h := status.Holder; h != nil {
		backlog := worker.Backlog{Waiting: h.Waiting, ExpectedDrain: h.Until, AtLeast: h.AtLeast, ForecastNote: h.ForecastNote}
		answers = append(answers, answer{"the headline", f.Now(), backlog, func(*sim.Job) bool { return true }})
	}
	for _, limit := range status.Limits {
		answers = append(answers, answer{"limit " + limit.Name, f.Now(), limit.Backlog, under(limit.Name, func(string) bool { return true })})
		for _, key := range limit.Keys {
			if key.Key != "" {
				answers = append(answers, answer{"key " + key.Key, f.Now(), key.Backlog, under(limit.Name, func(k string) bool { return k == key.Key })})
			}
		}
	}
	for _, number := range jobs {
		if task, err := f.Inspector().Task(ctx, fmt.Sprint("job", number)); err == nil {
			backlog := worker.Backlog{Waiting: task.Place, ExpectedDrain: task.ExpectedStart, AtLeast: task.AtLeast, ForecastNote: task.ForecastNote}
			answers = append(answers, answer{"task " + task.ID, f.Now(), backlog, func(job *sim.Job) bool { return job.Number == number }})
		}
	}
	return slices.DeleteFunc(answers, func(a answer) bool { return a.Waiting == 0 })
}

// times gives how long the answer said, and how long it took until the last of its jobs made the call that was accepted.
func (a answer) times(h *sim.History) (said, took time.Duration) {
	for _, job := range h.Jobs {
		if a.covers(job) && len(job.Calls) == 0 {
			took = sim.Never
		} else if a.covers(job) {
			took = max(took, job.Calls[len(job.Calls)-1].Start-a.asked)
		}
	}
	return a.ExpectedDrain.Sub(h.Time(a.asked)), took
}

func isNear(said, took time.Duration) bool { return (said - took).Abs() <= took*15/100 }

func TestNineTimesInTenComeTrueInSteadyScenarios(t *testing.T) {
	// Windows open by the second, which is more than 15% of a shorter wait.
	const shortest = 7 * time.Second
	var all, near, bounds, short, shortAndNear int
	for seed := range uint64(*seeds) {
		var answers []answer
		ask := func(ctx context.Context, f *sim.Fleet) {
			answers = append(answers, answersOf(ctx, t, f, worker.StatusQuery{}, 20, 29, 60, 70)...)
		}
		h := sim.Run(t, steadyScenario(seed), sim.Visit{At: 5300 * time.Millisecond, Do: ask}, sim.Visit{At: 11700 * time.Millisecond, Do: ask})
		for _, a := range answers {
			said, took := a.times(h)
			isBound := a.AtLeast || a.ExpectedDrain.IsZero()
			if isBound && a.ForecastNote == "" {
				t.Errorf("seed %d: %s has no sure time, and no reason for that", seed, a.what)
			}
			switch {
			case isBound:
				all, bounds = all+1, bounds+1
			case took < shortest:
				if short++; (said - took).Abs() <= 2*time.Second {
					shortAndNear++
					continue
				}
			case isNear(said, took):
				all, near = all+1, near+1
				continue
			default:
				all++
			}
			t.Logf("seed %d at %v: %s took %.1fs, and was said to take %.1fs %s", seed, a.asked.Round(time.Second), a.what, took.Seconds(), said.Seconds(), a.ForecastNote)
		}
	}
	t.Logf("of %d times, %d were within 15%% and %d were lower bounds or unknown; of %d more under %v, %d were within 2s", all, near, bounds, short, shortest, shortAndNear)
	if all < 5**seeds || near < all*9/10 || shortAndNear < short*9/10 || bounds > all/20 {
		t.Error("too few were right")
	}
}
