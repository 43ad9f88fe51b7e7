package sim

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/throttle"
)

// changeTakes is how long a live change may take to reach every process.
const changeTakes = time.Second

// A limitKey is one key of one limit.
type limitKey struct{ limit, key string }

func (k limitKey) String() string {
	if k.key == "" {
		return k.limit
	}
	return k.limit + "/" + k.key
}

// wholePool is the key of a need for the pool, until it has a member.
const wholePool = "(pool)"

func (n Need) keyOf(job *Job) limitKey {
	if n.AnyOf {
		return limitKey{n.Limit, cmp.Or(n.member, wholePool)}
	}
	if n.PerTenant {
		return limitKey{n.Limit, TenantKey(job.Tenant)}
	}
	return limitKey{limit: n.Limit}
}

func (n Need) cost() int64 { return max(n.Cost, 1) }

// bounds are what a key's limit comes to at one moment. They are worked out from the docs, with none of the product's code.
type bounds struct {
	rates       []throttle.Rate
	concurrency int
	margin      time.Duration
	reserve     float64
	weight      float64
	paused      bool
}

// boundsAt gives the bounds of one of a job's needs, as if every change took no time.
func (s *Scenario) boundsAt(job *Job, need Need, at time.Duration) bounds {
	k, declared := need.keyOf(job), s.Limits[need.Limit]
	b := bounds{rates: declared.Rates, concurrency: declared.Concurrency, margin: declared.Margin, reserve: declared.Reserve, weight: 1}
	live, paused := map[string][]throttle.Rate{}, map[string]bool{}
	for _, c := range s.Changes {
		if c.At > at || c.Limit != k.limit {
			continue
		}
		switch c.Kind {
		case Set, Reset:
			live[c.Key] = c.Rates
		case Pause, Resume:
			paused[c.Key] = c.Kind == Pause
		case Reload:
			if !job.Direct {
				b.rates = c.Rates
			}
		}
	}
	b.paused = paused[""] || paused[k.key]
	b.override(throttle.Override{Rates: live[""]})
	if need.PerTenant {
		b.override(declared.Tiers[s.tierOf(k.limit, job.Tenant)])
	}
	if k.key != "" {
		b.override(declared.Overrides[k.key])
		b.override(throttle.Override{Rates: live[k.key]})
	}
	return b
}

func (b *bounds) override(o throttle.Override) {
	if len(o.Rates) > 0 {
		b.rates = o.Rates
	}
	b.concurrency, b.weight = cmp.Or(o.Concurrency, b.concurrency), cmp.Or(o.Weight, b.weight)
}

// loosestBounds gives the most that any process may still believe at a moment.
func (s *Scenario) loosestBounds(job *Job, need Need, at time.Duration) bounds {
	b := s.boundsAt(job, need, at)
	b.rates = slices.Clone(b.rates)
	for _, c := range s.Changes {
		if (span{c.At, c.At + changeTakes}).has(at) {
			before := s.boundsAt(job, need, c.At-1)
			b.paused = b.paused && before.paused
			for i := range b.rates {
				b.rates[i].Count = max(b.rates[i].Count, before.rates[i].Count)
			}
		}
	}
	return b
}
