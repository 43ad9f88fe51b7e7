package main

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/throttle"
)

// tieredLimiter gives each key one of ten tiers, by its last digit. Only the tiers allow the whole count.
var tieredLimiter = contender{name: "sluice_tiers", open: func(rdb *redis.Client, count int, per time.Duration) (admitFunc, func()) {
	limit := sliding(1, per)
	limit.Tiers = map[string]throttle.Override{}
	for _, digit := range "0123456789" {
		limit.Tiers[string(digit)] = throttle.Override{Rates: sliding(count, per).Rates}
	}
	limiter := newLimiter(rdb, limit)
	return func(ctx context.Context, key string) (bool, error) {
		need := throttle.Need{Limit: limitName, Key: key}
		if key != warmUpKey {
			need.Tier = key[len(key)-1:]
		}
		permit, err := limiter.Take(ctx, need)
		admitted := permit.OK
		permit.Done()
		return admitted, err
	}, limiter.Close
}}

func measureTiers(r *run) {
	const eachKey = 2
	keys := make([]string, r.scaled(100_000, 2000))
	for i := range keys {
		keys[i] = tenantKey(i)
	}
	var tiered, plain admitCosts
	round := func(c contender, costs *admitCosts) {
		r.withLimiter(c, eachKey, time.Hour, func(l openLimiter) {
			costs.time(r, l, keys, eachKey*len(keys))
			if over := must(hammer(r.ctx, l.admit, keys, len(keys))); over > 0 {
				r.failf("%s admitted %d calls over the limit", c.name, over)
			}
		})
	}
	round(tieredLimiter, &tiered)
	round(sluiceLimiter, &plain)
	own, peer := median(tiered.nanos), median(plain.nanos)
	r.note(textf("%d tenants in ten tiers: time an admission", len(keys)),
		textf("%.0f ns, %.2f×, %.2f Redis calls", own, own/peer, median(tiered.redisCalls)),
		textf("Sluice with no tiers %.0f ns, %.2f Redis calls", peer, median(plain.redisCalls)))
	r.note("CPU an admission, there", tiered.cpuText(), "Sluice with no tiers "+plain.cpuText())
}
