package sim

import (
	"math/rand/v2"
	"time"

	"github.com/sluice/sluice/throttle"
)

// isolationCases each put one kind of lasting trouble beside work that would succeed.
var isolationCases = []func(*generator){
	(*generator).drawFailingRun,
	(*generator).drawRefusedTasks,
	(*generator).drawScatteredRefusals,
	(*generator).drawFailingTenants,
	(*generator).drawBrokenType,
	(*generator).drawSlotHog,
	(*generator).drawSharedHiddenLimit,
	(*generator).drawSharedQuota,
	(*generator).drawJitteryHiddenLimits,
}

// GenerateIsolation gives a scenario in which some work is in trouble for good, and the rest must not suffer.
// Seeds take the kinds of trouble in turn. Its rates are low, because it has to run for long.
func GenerateIsolation(seed uint64) Scenario {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 1))}
	g.Length = blaming + comparing
	g.Workers, g.Slots = 1+g.IntN(3), pick(g, 10, 20)
	g.RoundTrip = pick(g, 0, 0, ms/2, ms)
	g.pace = pick(g, 10, 10, 15, 20)
	g.Limits = map[string]throttle.Limit{}
	g.Types = []TaskType{{Name: "sync", Takes: pick(g, 2*ms, 20*ms, 50*ms), MaxRetry: pick(g, 0, 2, 5)}}
	isolationCases[seed%uint64(len(isolationCases))](g)
	return g.Scenario
}

// putUnder declares a limit of so many calls a second, and puts the first type under it.
func (g *generator) putUnder(limit string, perSecond int) {
	rate := throttle.Rate{Count: int64(perSecond), Per: time.Second, Window: pick(g, throttle.Sliding, throttle.Sliding, throttle.Fixed, throttle.Bucket)}
	if rate.Window == throttle.Bucket {
		rate.Burst = rate.Count
	}
	g.Limits[limit] = throttle.Limit{Rates: []throttle.Rate{rate}}
	g.Types[0].Needs = append(g.Types[0].Needs, Need{Limit: limit, PerTenant: limit == tenantLimit})
}

// enoughFor gives a number of jobs that lasts the whole run at so many a second.
func (g *generator) enoughFor(perSecond int) int { return perSecond * (int(g.Length/time.Second) + 3) }

func (g *generator) addBacklog(taskType string, tenants Tenants, jobs int) {
	g.Loads = append(g.Loads, Load{Type: taskType, Tenants: tenants, Each: (jobs + tenants.Count - 1) / tenants.Count})
}

// addStream brings jobs of one tenant until the run ends.
func (g *generator) addStream(taskType string, tenant int, via Route) {
	every := g.between(200*ms, time.Second)
	g.Loads = append(g.Loads, Load{
		Type: taskType, Tenants: Tenants{First: tenant, Count: 1}, Each: int(g.Length / every), At: g.between(0, 5*time.Second), Every: every, Via: via,
	})
}

func (g *generator) addLastingTrouble(trouble Trouble) {
	trouble.For = g.Length
	g.API.Troubles = append(g.API.Troubles, trouble)
}

// drawOneLane gives one tenant a backlog, under a limit with or without keys.
func (g *generator) drawOneLane() {
	g.putUnder(pick(g, sharedLimit, tenantLimit), g.pace)
	g.addBacklog("sync", Tenants{Count: 1}, g.enoughFor(g.pace))
}

// drawFailingRun breaks neighbours in a lane, with good work behind them.
func (g *generator) drawFailingRun() {
	g.drawOneLane()
	g.addLastingTrouble(Trouble{Reply: Crashed, Jobs: Jobs{First: g.IntN(15 * g.pace), Count: 5 + g.IntN(10*g.pace)}})
}

// drawRefusedTasks puts its tasks early, since the first wait that is named for each must stop the whole key.
func (g *generator) drawRefusedTasks() {
	g.drawOneLane()
	g.API.NamesWait = true
	count := 1 + g.IntN(3)
	for range count {
		g.addLastingTrouble(Trouble{Reply: Refused, Wait: time.Duration(1+g.IntN(6/count)) * time.Second, Jobs: Jobs{First: g.IntN(10 * g.pace), Count: 1}})
	}
}

// drawScatteredRefusals names no wait, as a lock on one record does not. A refusal that
// neither says what it is about nor comes again cannot be told from a rate limit, so none is drawn.
func (g *generator) drawScatteredRefusals() {
	g.drawOneLane()
	locked := g.oneIn(2)
	g.addLastingTrouble(Trouble{Reply: Refused, Locked: locked, OneJobIn: pick(g, 10, 10, 20, 50), Once: locked && g.oneIn(3)})
}

func (g *generator) drawFailingTenants() {
	dead := Tenants{First: 1, Count: 3 + g.IntN(pick(g, 6, 28, 98))}
	g.putUnder(tenantLimit, 5)
	if g.oneIn(2) {
		g.putUnder(sharedLimit, g.pace)
	}
	g.addBacklog("sync", dead, max(10*dead.Count, 200))
	if g.oneIn(2) {
		g.addStream("sync", 0, pick(g, StockClient, Direct))
	} else {
		g.addBacklog("sync", Tenants{Count: 1}, g.enoughFor(5))
	}
	g.addLastingTrouble(Trouble{Reply: pick(g, Failed, Crashed), Tenants: dead})
}

// drawBrokenType has two types in one lane. The good one comes behind the other, or mixed with it.
func (g *generator) drawBrokenType() {
	g.putUnder(pick(g, sharedLimit, tenantLimit), g.pace)
	broken := g.Types[0]
	broken.Name = "send"
	g.Types = append(g.Types, broken)
	if g.oneIn(2) {
		g.addBacklog("send", Tenants{Count: 1}, 10+g.IntN(20*g.pace))
		g.addBacklog("sync", Tenants{Count: 1}, g.enoughFor(g.pace))
		g.Loads[1].At = g.between(0, time.Second)
	} else {
		g.addStream("send", 0, StockClient)
		g.addStream("sync", 0, StockClient)
	}
	g.addLastingTrouble(Trouble{Reply: Failed, Type: "send"})
}

// drawSlotHog gives one tenant or type more hanging or long calls than there are slots.
func (g *generator) drawSlotHog() {
	g.putUnder(tenantLimit, g.pace)
	trouble := Trouble{Reply: Hung, Drags: g.between(0, time.Minute), Tenants: Tenants{First: 1, Count: 1}}
	hog := g.Types[0]
	if g.oneIn(2) {
		hog.Name = "export"
		g.Types = append(g.Types, hog)
		trouble = Trouble{Reply: Accepted, Drags: g.between(10*time.Second, time.Minute), Type: hog.Name}
	}
	g.addBacklog(hog.Name, Tenants{First: 1, Count: 1}, g.Workers*g.Slots*(2+g.IntN(4)))
	g.addStream("sync", 0, StockClient)
	g.addLastingTrouble(trouble)
}

// drawSharedHiddenLimit has many tenants, each far under its own rate, at an API that allows less in all.
func (g *generator) drawSharedHiddenLimit() {
	g.Length = learning + 15*time.Second
	g.putUnder(tenantLimit, 5)
	if !g.oneIn(3) {
		g.putUnder(sharedLimit, g.pace*pick(g, 2, 3))
	}
	g.API.Allows = g.pace
	g.addBacklog("sync", Tenants{Count: 10 + g.IntN(190)}, g.enoughFor(g.pace))
}

// drawSharedQuota has the API refuse every tenant until a time that it names.
func (g *generator) drawSharedQuota() {
	trouble := Trouble{Reply: Refused, NamesEnd: true, At: g.between(time.Second, 3*time.Second), For: g.between(15*time.Second, 40*time.Second)}
	g.Length = trouble.felt().to + shortestJudged + time.Second
	g.putUnder(sharedLimit, g.pace)
	g.putUnder(tenantLimit, 5)
	g.API.NamesWait, g.API.Troubles = true, []Trouble{trouble}
	g.addBacklog("sync", Tenants{Count: 50 + g.IntN(150)}, g.enoughFor(g.pace)-g.pace*int(trouble.For/time.Second))
}

// drawJitteryHiddenLimits has an API that allows each tenant less, and calls that reach it out of step.
func (g *generator) drawJitteryHiddenLimits() {
	tenants, allows := 1+g.IntN(3), 5+g.IntN(4)
	g.putUnder(tenantLimit, allows*pick(g, 2, 4))
	g.API = API{Allows: allows, PerTenant: true, Jitter: g.between(20*ms, 100*ms)}
	g.addBacklog("sync", Tenants{Count: tenants}, tenants*g.enoughFor(allows))
}
