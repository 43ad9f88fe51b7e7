package sim

import (
	"math/rand/v2"
	"time"

	"github.com/sluice/sluice/throttle"
)

// leaseRecovery is how long asynq may take to find the tasks of a dead worker, with time to run them.
const leaseRecovery = 150 * time.Second

// GeneratePolicies gives a seed's scenario of types with policies. They share their limits, and a plain type runs beside them.
func GeneratePolicies(seed uint64) Scenario {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 2))}
	g.Length, g.Turn = 100*time.Second, g.between(2*time.Second, 5*time.Second).Truncate(time.Second)
	g.Workers, g.Slots, g.RoundTrip = 1+g.IntN(3), pick(g, 4, 10), pick(g, 0, 0, ms, 10*ms)
	g.Limits = map[string]throttle.Limit{
		sharedLimit: {Rates: []throttle.Rate{{Count: pick[int64](g, 8, 20, 200), Per: time.Second}}, Concurrency: pick(g, 0, 0, 3)},
		tenantLimit: {Rates: []throttle.Rate{{Count: pick[int64](g, 5, 100), Per: time.Second}}},
	}
	g.Types = []TaskType{{Name: "plain", Takes: 10 * ms, MaxRetry: 1}}
	g.Loads = []Load{{Type: "plain", Tenants: Tenants{Count: 1}, Each: 20, Every: 400 * ms}}
	for _, name := range []string{"first", "second"}[:1+g.IntN(2)] {
		g.drawTypeWithPolicy(name)
	}
	if g.oneIn(2) {
		reply := pick(g, Crashed, Crashed, Refused)
		g.API.Troubles = []Trouble{{Reply: reply, For: 8 * time.Second, OneJobIn: pick(g, 5, 7), Once: !g.oneIn(3)}}
	}
	if g.API.NamesWait = g.oneIn(2); g.oneIn(4) {
		g.API.Allows = 10
	}
	if g.oneIn(2) {
		fault := Fault{Kind: pick(g, Kill, Kill, Restart, Freeze, LoseReplies, RestartRedis), At: g.between(200*ms, 5*time.Second), For: g.between(500*ms, 3*time.Second)}
		if g.Faults = []Fault{fault}; fault.Kind == Kill {
			g.Length += leaseRecovery
		}
	}
	switch at := g.between(200*ms, 4*time.Second); g.IntN(5) {
	case 0:
		g.Changes = []Change{{Kind: Pause, At: at, Limit: sharedLimit}, {Kind: Resume, At: at + g.between(500*ms, 5*time.Second), Limit: sharedLimit}}
	case 1:
		g.Changes = []Change{{Kind: Reload, At: at, Limit: sharedLimit, Rates: []throttle.Rate{{Count: pick[int64](g, 6, 50), Per: time.Second}}}}
	}
	return g.Scenario
}

func (g *generator) drawTypeWithPolicy(name string) {
	var p Policy
	for p == (Policy{}) {
		p = Policy{
			Expire: pick(g, 0, 0, 0, 1500*ms, 4*time.Second), Snooze: pick(g, 0, 0, 0, 100*ms, 1200*ms),
			Merge: g.oneIn(3), Ordered: g.oneIn(3), Hours: g.oneIn(4),
		}
	}
	tenants := pick(g, 1, 2, 4)
	// Tasks merge only if they have the same keys, so such a value keeps to one tenant.
	if p.Values = pick(g, 5, 7, 12); p.Merge {
		p.Values = tenants * pick(g, 1, 2, 5)
	}
	shared, own := Need{Limit: sharedLimit}, Need{Limit: tenantLimit, PerTenant: true}
	g.Types = append(g.Types, TaskType{
		Name: name, Policy: p, Needs: pick(g, nil, []Need{shared}, []Need{shared}, []Need{own, shared}, []Need{own, shared}),
		Urgent: g.oneIn(6), Takes: pick(g, 5*ms, 50*ms, 200*ms), MaxRetry: pick(g, 0, 1, 3),
	})
	g.Loads = append(g.Loads, Load{
		Type: name, Tenants: Tenants{Count: tenants}, Each: 60 / tenants,
		At: pick(g, 0, 500*ms), Every: pick(g, 0, 10*ms, 100*ms), Via: pick(g, StockClient, StockClient, SluiceClient),
	})
}
