package sim

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/throttle"
)

func perSecond(count int64) throttle.Limit {
	return throttle.Limit{Rates: []throttle.Rate{{Count: count, Per: time.Second}}}
}

// backlog is two workers beside Redis, with more tasks of one tenant than the limit "api" allows.
func backlog(limit throttle.Limit) Scenario {
	return Scenario{
		Length: 7 * time.Second, Workers: 2, Slots: 10,
		Limits: map[string]throttle.Limit{"api": limit},
		Types:  []TaskType{{Name: "call", Needs: []Need{{Limit: "api"}}, Takes: 20 * ms}},
		Loads:  []Load{{Type: "call", Tenants: Tenants{Count: 1}, Each: 160}},
	}
}

// addTenants gives each of so many tenants a generous limit of its own, and a part of the backlog.
func (s *Scenario) addTenants(count, each int) {
	plan := perSecond(1000)
	plan.Tiers = map[string]throttle.Override{Pro: {Weight: 3}}
	s.Limits["plan"] = plan
	s.Types[0].Needs = append([]Need{{Limit: "plan", PerTenant: true}}, s.Types[0].Needs...)
	s.Loads[0].Tenants.Count, s.Loads[0].Each = count, each
}

func (s *Scenario) addUrgentTasks(queue string) {
	s.Types = append(s.Types, TaskType{Name: "alert", Queue: queue, Needs: []Need{{Limit: "api"}}, Urgent: true, Takes: 20 * ms})
	s.Loads = append(s.Loads, Load{Type: "alert", Tenants: Tenants{Count: 1}, Each: 50, At: 1100 * ms, Every: 10 * ms})
}

// withFault strikes just as the second window opens, while workers have tasks in hand.
func withFault(kind FaultKind) func(*Scenario) {
	return func(s *Scenario) {
		s.RoundTrip, s.Length = ms, 14*time.Second
		s.Loads[0].Each, s.Loads[0].Every = 400, 20*ms
		s.Faults = []Fault{{Kind: kind, At: time.Second + 30*ms, For: 1500 * ms}}
	}
}

// mixes each make one mechanism the only thing that keeps a promise, which a seed does only by luck.
// Each changes a backlog at 20 a second.
var mixes = map[string]func(*Scenario){
	"one worker and a stream of new tasks": func(s *Scenario) {
		s.Workers, s.Loads[0].Every = 1, 20*ms
	},
	"tenants of different weights": func(s *Scenario) {
		s.addTenants(3, 100)
		s.ProTenants = Tenants{Count: 1}
	},
	"tenants of different costs": func(s *Scenario) {
		s.Limits["api"] = perSecond(40)
		s.addTenants(1, 200)
		s.Types = append(s.Types, TaskType{Name: "heavy", Needs: []Need{{Limit: "plan", PerTenant: true}, {Limit: "api", Cost: 5}}})
		s.Loads = append(s.Loads, Load{Type: "heavy", Tenants: Tenants{First: 1, Count: 1}, Each: 60})
	},
	"a backlog beside many tenants that have had their only heavy task": func(s *Scenario) {
		s.Workers, s.Slots, s.Limits["api"] = 1, 4, perSecond(100)
		s.addTenants(1, 250)
		s.Types[0].Needs[1].Cost = 2
		s.Loads = append(s.Loads, Load{Type: "call", Tenants: Tenants{First: 1, Count: 150}, Each: 1})
	},
	"a concurrency limit": func(s *Scenario) {
		s.Limits["api"] = throttle.Limit{Concurrency: 3}
		s.Types[0].Takes = 200 * ms
	},
	"refunds": func(s *Scenario) {
		s.Limits["api"] = perSecond(200)
		s.Types[0].Needs[0].Cost, s.Types[0].Needs[0].Refund = 20, 10
	},
	"refunds whose replies are lost": func(s *Scenario) {
		s.Limits["api"] = perSecond(400)
		s.Types[0].Needs[0].Cost, s.Types[0].Needs[0].Refund = 20, 10
		s.Length, s.Loads[0].Each = 4*time.Second, 200
		s.Faults = []Fault{{Kind: LoseReplies, At: 500 * ms, For: 3 * time.Second}}
	},
	"urgent tasks beside direct callers": func(s *Scenario) {
		s.Loads[0].Via = DirectWithCancels
		s.addUrgentTasks("default")
	},
	"urgent tasks with a reserve, in a queue of their own": func(s *Scenario) {
		limit := perSecond(20)
		limit.Reserve = 0.2
		s.Limits["api"], s.Queues = limit, map[string]int{"default": 5, "alerts": 1}
		s.addUrgentTasks("alerts")
	},
	"a pause and a raise of an hourly limit": func(s *Scenario) {
		hourly := func(count int64) []throttle.Rate { return []throttle.Rate{{Count: count, Per: time.Hour}} }
		s.Limits["api"] = throttle.Limit{Rates: hourly(20)}
		s.Length = 12 * time.Second
		s.Changes = []Change{
			{Kind: Pause, At: time.Second, Limit: "api"}, {Kind: Set, At: 2 * time.Second, Limit: "api", Rates: hourly(60)},
			{Kind: Resume, At: 4 * time.Second, Limit: "api"},
		}
	},
	"an API that names a wait": func(s *Scenario) {
		s.Limits["api"] = throttle.Limit{Rates: []throttle.Rate{{Count: 20, Per: time.Second, Window: throttle.Bucket, Burst: 2}}}
		s.Loads = append(s.Loads, Load{Type: "call", Tenants: Tenants{Count: 1}, Each: 60, Every: 100 * ms, Via: Direct})
		s.API = API{NamesWait: true, Troubles: []Trouble{{Reply: Refused, At: time.Second, For: 3 * time.Second}}}
	},
	"a short period": func(s *Scenario) {
		s.Limits["api"] = throttle.Limit{Rates: []throttle.Rate{{Count: 1, Per: 200 * ms}}}
	},
	"a pushback with Redis a network away": func(s *Scenario) {
		s.RoundTrip, s.Length, s.Loads[0].Each = 3*ms, 22*time.Second, 450
		s.API = API{NamesWait: true, Troubles: []Trouble{{Reply: Refused, At: time.Second, For: 500 * ms}}}
	},
	"a worker that is killed": withFault(Kill),
	"a worker that restarts":  withFault(Restart),
	"a worker that freezes":   withFault(Freeze),
	"replies that are lost":   withFault(LoseReplies),
	"a Redis that restarts":   withFault(RestartRedis),
	"a Redis that loses all":  withFault(EmptyRedis),
	"an API that allows half": func(s *Scenario) {
		s.Limits["api"] = perSecond(60)
		s.Length, s.Loads[0].Each, s.API.Allows = learning+7*time.Second, 850, 30
	},
}

func TestPromisesHoldForChosenMixes(t *testing.T) {
	for _, name := range slices.Sorted(maps.Keys(mixes)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := backlog(perSecond(20))
			mixes[name](&s)
			Verify(t, Run(t, s))
		})
	}
}
