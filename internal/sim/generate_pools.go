package sim

import (
	"math/rand/v2"
	"time"

	"github.com/sluice/sluice/throttle"
)

// GeneratePools gives a seed's scenario in which the shared limits have a pool. One in four is a scenario of [GeneratePolicies].
func GeneratePools(seed uint64) Scenario {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 3))}
	if seed%4 == 3 {
		g.Scenario = GeneratePolicies(seed)
		g.drawPool()
		return g.Scenario
	}
	g.drawFleet()
	for !g.has(sharedLimit) {
		g.ProTenants = Tenants{}
		g.drawLimits()
	}
	g.drawTypes()
	g.drawPool()
	g.pace *= len(g.Members)
	g.API.Jitter, g.API.NamesWait = pick(g, 0, 0, 20*ms), true
	if g.oneIn(2) {
		trouble := Trouble{Reply: pick(g, Failed, Refused), Member: pick(g, g.Members...), At: g.between(0, 2*time.Second), For: g.between(4*time.Second, 12*time.Second)}
		g.API.Troubles = []Trouble{trouble}
	}
	g.drawFaults()
	g.drawChanges()
	if member := pick(g, "", g.Members[0], g.Members[0]); len(g.Changes) > 0 && g.Changes[0].Limit == sharedLimit && g.Changes[0].Kind != Reload {
		g.Changes[0].Key, g.Changes[1].Key = member, member
	}
	g.drawLoads()
	return g.Scenario
}

func (g *generator) drawPool() {
	g.Members = []string{"east", "west", "north"}[:2+g.IntN(2)]
	if shared := g.Limits[sharedLimit]; len(shared.Rates) > 0 && g.oneIn(3) {
		shared.Overrides = map[string]throttle.Override{"west": {Rates: scaled(shared.Rates, 2)}}
		g.Limits[sharedLimit] = shared
	}
	withTokens := !g.oneIn(4)
	for _, taskType := range g.Types {
		for i, need := range taskType.Needs {
			taskType.Needs[i].AnyOf = need.Limit == sharedLimit || need.Limit == tokensLimit && withTokens
		}
	}
}
