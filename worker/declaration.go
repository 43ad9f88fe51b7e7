package worker

import (
	"github.com/sluice/sluice/internal/declared"
	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/throttle"
)

// declaration is what the worker publishes. Its scheduler publishes the schedules.
func (c Config) declaration() declared.Declaration {
	d, limiter := declared.Empty(), admit.Of(c.Limiter)
	for _, name := range limiter.Names() {
		if lim, err := limiter.Find(name, ""); err == nil {
			d.Limits[name] = declared.Limit(lim.Declared().Source.(throttle.Limit))
		}
	}
	for name, rules := range c.Tasks {
		taskType := declared.Type{Queue: declared.InGo}
		for _, r := range rules {
			taskType.Rules = append(taskType.Rules, declared.Rule{
				Limit: r.Limit, AnyOf: r.AnyOf, Urgent: r.Urgent, Pushback: r.Pushback,
				Key: inGo(r.Key != nil), Tier: inGo(r.Tier != nil), Cost: inGo(r.Cost != nil),
			})
		}
		d.Types[name] = taskType
	}
	for name, p := range c.Policies {
		notify, _ := queue.NewCallback(p.Notify) // the server's scheduler has checked it
		d.Policies[name] = declared.Policy{
			Expire: p.Expire, Merge: inGo(p.Merge != nil), Ordered: inGo(p.Ordered != nil), Notify: notify,
			From: p.Hours.From, To: p.Hours.To, Days: p.Hours.Days, Timezone: p.Hours.Timezone, ZoneField: inGo(p.Hours.TimezoneOf != nil),
		}
	}
	return d
}

func inGo(hasFunction bool) string {
	if hasFunction {
		return declared.InGo
	}
	return ""
}
