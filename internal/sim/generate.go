package sim

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/sluice/sluice/throttle"
)

const ms = time.Millisecond

// The names of a generated scenario's limits.
const (
	sharedLimit = "api"    // counts every tenant's calls together
	tenantLimit = "plan"   // counts each tenant apart
	tokensLimit = "tokens" // shared, with costs that are settled
)

// A generator draws one scenario. Each step adds one dimension, and may look at those before it.
type generator struct {
	*rand.Rand
	Scenario
	tenants int
	// pace is roughly how many calls the limits allow in a second.
	pace int
}

// Generate gives the scenario of a seed. Most of the features are off in any one, so that a fault in one is not hidden by another.
func Generate(seed uint64) Scenario {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 0))}
	g.drawFleet()
	g.drawLimits()
	g.drawTypes()
	g.drawAPI()
	g.drawFaults()
	g.drawChanges()
	g.drawLoads()
	return g.Scenario
}

func pick[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g *generator) oneIn(n int) bool { return g.IntN(n) == 0 }

func (g *generator) between(least, most time.Duration) time.Duration {
	return least + time.Duration(g.Int64N(int64((most-least)/ms)+1))*ms
}

func (g *generator) drawFleet() {
	g.Length = 10 * time.Second
	g.Workers, g.Slots = 1+g.IntN(5), pick(g, 4, 10, 10, 20)
	g.RoundTrip = pick(g, 0, 0, 0, ms/2, ms, 4*ms, 10*ms, 20*ms)
	g.tenants = pick(g, 1, 1, 2, 3, 3, 5, 5, 10, 10, 40, 200, 1000)
	g.Queues = pick(g, map[string]int{"default": 1}, map[string]int{"default": 1}, map[string]int{"default": 2, "bulk": 1},
		map[string]int{"default": 1, "bulk": 1, "reports": 3})
}

func (g *generator) drawLimits() {
	g.pace = pick(g, 20, 30, 50)
	g.Limits = map[string]throttle.Limit{}
	if g.tenants > 1 && !g.oneIn(4) {
		g.Limits[tenantLimit] = g.drawTenantLimit()
	}
	// Without a shared limit, many tenants would make more calls than there is time to simulate.
	if len(g.Limits) == 0 || g.tenants > 5 || g.oneIn(2) {
		g.Limits[sharedLimit] = g.drawSharedLimit()
	}
	if g.oneIn(4) {
		g.Limits[tokensLimit] = throttle.Limit{Rates: []throttle.Rate{g.drawRate(int64(g.pace*pick(g, 5, 20)), 50)}}
	}
}

// drawRate gives a rate of so many tokens a second, that admits at least leastAtOnce at one moment.
func (g *generator) drawRate(perSecond, leastAtOnce int64) throttle.Rate {
	periods := pick[int64](g, 1, 1, 1, 2)
	rate := throttle.Rate{Count: perSecond * periods, Per: time.Duration(periods) * time.Second}
	rate.Window = pick(g, throttle.Sliding, throttle.Sliding, throttle.Sliding, throttle.Fixed, throttle.Bucket)
	if rate.Window == throttle.Bucket {
		rate.Burst = max(pick(g, 1, perSecond/2, perSecond), leastAtOnce)
	}
	return rate
}

func (g *generator) drawSharedLimit() throttle.Limit {
	limit := throttle.Limit{Margin: pick(g, 0, 0, 20*ms, 50*ms)}
	leastAtOnce := int64(1)
	if g.oneIn(5) {
		limit.Reserve, leastAtOnce = 0.2, 10
	}
	limit.Rates = []throttle.Rate{g.drawRate(int64(g.pace), leastAtOnce)}
	switch g.IntN(8) {
	case 0:
		limit.Rates = append(limit.Rates, throttle.Rate{Count: int64(3 * g.pace), Per: 4 * time.Second, Window: throttle.Sliding})
		if limit.Reserve > 0 {
			limit.Rates[1].Count = limit.Rates[1].Count / 5 * 5
		}
	case 1:
		limit.Concurrency = 5
	case 2:
		limit.Rates, limit.Concurrency = nil, 5
	}
	return limit
}

func (g *generator) drawTenantLimit() throttle.Limit {
	// The tenants together want either less than the pace or much more.
	perSecond := int64(max(g.pace*pick(g, 1, 4)/(g.tenants+1), 2))
	limit := throttle.Limit{Rates: []throttle.Rate{g.drawRate(perSecond, 1)}, Margin: pick(g, 0, 0, 20*ms)}
	if g.oneIn(8) {
		limit.Concurrency = 2
	}
	if g.oneIn(2) {
		g.ProTenants = Tenants{Count: max(g.tenants/3, 1)}
		limit.Tiers = map[string]throttle.Override{Pro: {Rates: scaled(limit.Rates, 2), Weight: pick(g, 1.0, 3, 3)}}
	}
	if g.oneIn(4) {
		limit.Overrides = map[string]throttle.Override{TenantKey(g.tenants - 1): {Rates: scaled(limit.Rates, 1.5), Weight: 2}}
	}
	return limit
}

func scaled(rates []throttle.Rate, by float64) []throttle.Rate {
	rates = slices.Clone(rates)
	for i := range rates {
		rates[i].Count = int64(float64(rates[i].Count) * by)
	}
	return rates
}

func (g *generator) has(limit string) bool {
	_, declared := g.Limits[limit]
	return declared
}

func (g *generator) drawQueue() string {
	return []string{"default", "bulk", "reports"}[g.IntN(len(g.Queues))]
}

func (g *generator) drawTypes() {
	takes := pick(g, 2*ms, 20*ms, 50*ms, 200*ms)
	if g.Limits[sharedLimit].Concurrency > 0 {
		takes = pick(g, 100*ms, 200*ms)
	}
	for _, name := range []string{"sync", "send", "ask"}[:1+g.IntN(3)] {
		g.Types = append(g.Types, TaskType{
			Name: name, Queue: g.drawQueue(), Needs: g.drawNeeds(name == "sync"), Takes: takes, MaxRetry: pick(g, 0, 5),
		})
	}
	if g.has(sharedLimit) && (g.Limits[sharedLimit].Reserve > 0 || g.oneIn(4)) {
		g.Types = append(g.Types, TaskType{Name: "alert", Queue: g.drawQueue(), Needs: []Need{{Limit: sharedLimit}}, Urgent: true, Takes: takes})
	}
	if g.oneIn(4) {
		g.Types = append(g.Types, TaskType{Name: "local", Queue: g.drawQueue(), Takes: 10 * ms})
	}
}

// drawNeeds puts the first type under every limit, and each of the others under some.
func (g *generator) drawNeeds(all bool) (needs []Need) {
	if g.has(tenantLimit) && (all || !g.has(sharedLimit) || !g.oneIn(3)) {
		needs = append(needs, Need{Limit: tenantLimit, PerTenant: true})
	}
	if g.has(sharedLimit) {
		need := Need{Limit: sharedLimit}
		if rates := g.Limits[sharedLimit].Rates; !all && len(rates) > 0 && rates[0].Burst != 1 {
			need.Cost = pick[int64](g, 1, 1, 3, 5)
		}
		needs = append(needs, need)
	}
	if g.has(tokensLimit) && (all || g.oneIn(2)) {
		cost := pick[int64](g, 10, 20)
		needs = append(needs, Need{Limit: tokensLimit, Cost: cost, Refund: pick(g, 0, cost/2, cost/2)})
	}
	return needs
}

func (g *generator) drawAPI() {
	g.API.Jitter = pick(g, 0, 0, 20*ms, 100*ms)
	g.API.NamesWait = g.oneIn(2)
	switch g.IntN(8) {
	case 0:
		g.Length = learning + 15*time.Second
		g.API.Allows = g.pace / 2
		if g.has(tenantLimit) && g.tenants <= 3 {
			rate := g.Limits[tenantLimit].Rates[0]
			g.API.Allows, g.API.PerTenant = max(int(rate.Count*int64(time.Second)/int64(rate.Per))/2, 2), true
		}
	case 1, 2:
		g.drawTrouble()
	}
}

func (g *generator) drawTrouble() {
	trouble := Trouble{Reply: pick(g, Failed, Failed, Hung, Refused), At: g.between(time.Second, 3*time.Second), For: g.between(6*time.Second, 12*time.Second)}
	g.Length = trouble.span().to + 2*time.Second
	switch scope := g.IntN(4); {
	case scope == 0 && len(g.Types) > 1:
		trouble.Type = g.Types[1].Name
	case scope == 1:
		trouble.OneJobIn = pick(g, 10, 50)
	case scope == 2 && g.tenants > 1:
		trouble.Tenants = Tenants{First: 1, Count: 1 + g.IntN(g.tenants-1)}
	default:
		g.Length = trouble.span().to + apiRecovery + shortestJudged + time.Second
	}
	if trouble.Reply == Refused { // with no wait named, the pause doubles for minutes
		g.API.NamesWait = true
	}
	g.API.Troubles = []Trouble{trouble}
}

func (g *generator) drawFaults() {
	if !g.oneIn(3) {
		return
	}
	at := time.Second
	for range pick(g, 1, 1, 2) {
		fault := Fault{
			Kind: pick(g, Kill, Kill, Restart, Freeze, LoseReplies, LoseReplies, RestartRedis, EmptyRedis),
			At:   g.between(at, at+2*time.Second), For: g.between(500*ms, 4*time.Second), Worker: g.IntN(g.Workers),
		}
		g.Faults = append(g.Faults, fault)
		at = fault.span().to + time.Second
		g.Length = max(g.Length, fault.span().to+slotLapse+shortestJudged)
	}
}

func (g *generator) drawChanges() {
	if !g.oneIn(4) || g.hasFault(EmptyRedis) {
		return
	}
	first := Change{At: g.between(2*time.Second, 4*time.Second), Limit: g.Types[0].Needs[0].Limit}
	rates := g.Limits[first.Limit].Rates
	if first.Limit == tenantLimit && g.oneIn(2) {
		first.Key = TenantKey(0)
	}
	second := first
	second.At += g.between(2*time.Second, 4*time.Second)
	first.Kind, second.Kind = Pause, Resume
	if len(rates) > 0 && !g.oneIn(3) {
		first.Kind, second.Kind, first.Rates = Set, Reset, scaled(rates, pick(g, 0.5, 2))
		if first.Key == "" && g.oneIn(2) {
			first.Kind, second.Kind, second.Rates = Reload, Reload, rates
		}
	}
	g.Changes = []Change{first, second}
	g.Length = max(g.Length, second.At+changeTakes+3*time.Second)
}

func (g *generator) drawLoads() {
	producer := pick(g, StockClient, StockClient, SluiceClient)
	everybody := Tenants{Count: g.tenants}
	// A little more than can be done, so that a backlog lasts to the end.
	jobs := cmp.Or(3*g.API.Allows, g.pace*3/2) * int(g.Length/time.Second)
	for i, taskType := range g.Types {
		load := Load{Type: taskType.Name, Tenants: everybody, Via: producer}
		count := jobs / (1 + i)
		switch {
		case taskType.Urgent || len(taskType.Needs) == 0:
			load.Tenants.Count, load.At, load.Every = 1, g.between(0, time.Second), g.between(300*ms, 900*ms)
			count = int(g.Length / load.Every)
		case i > 0 && g.oneIn(2):
			load.Tenants = Tenants{First: g.IntN(g.tenants), Count: 1}
			load.At = g.between(0, 3*time.Second)
		case g.oneIn(3) || g.hasFault(EmptyRedis):
			load.Every = g.Length * 3 / 4 / time.Duration(count)
		}
		if len(taskType.Needs) > 0 && g.oneIn(5) {
			load.Via = Direct
			if g.oneIn(2) && !taskType.Urgent { // an urgent job that cancels has given its room away
				load.Via = DirectWithCancels
			}
		}
		load.Each = max(count/load.Tenants.Count, 1)
		g.Loads = append(g.Loads, load)
	}
}
