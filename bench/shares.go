package main

import (
	"math"
	"slices"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/testkit/mockapi"
	"github.com/sluice/sluice/throttle"
)

const (
	sharedRate = 500
	shareSpan  = 10 * time.Second
)

// tenantMix is a set of tenants that all wait at one shared limit.
type tenantMix struct {
	name    string
	weights []float64
	// firstRate is the first tenant's own limit a second, which is less than its share. Zero means that none binds.
	firstRate int
}

var tenantMixes = []tenantMix{
	{name: "weights 10/4/1/1", weights: []float64{10, 4, 1, 1}},
	{name: "weights 10/4/1/1, the first held to 50/1s", weights: []float64{10, 4, 1, 1}, firstRate: 50},
	{name: "one of weight 50 and 200 of weight 1", weights: append([]float64{50}, slices.Repeat([]float64{1}, 200)...)},
}

// shares divides the starts of a span among the tenants, as their weights and own limits say.
func (m tenantMix) shares(starts float64, span time.Duration) (shares []float64) {
	weights := m.weights
	if m.firstRate > 0 {
		shares = append(shares, float64(m.firstRate)*span.Seconds())
		starts, weights = starts-shares[0], weights[1:]
	}
	var total float64
	for _, weight := range weights {
		total += weight
	}
	for _, weight := range weights {
		shares = append(shares, starts*weight/total)
	}
	return shares
}

func (m tenantMix) limit() throttle.Limit {
	limit := ampleLimit
	limit.Overrides = map[string]throttle.Override{}
	for tenant, weight := range m.weights {
		override := throttle.Override{Weight: weight}
		if tenant == 0 && m.firstRate > 0 {
			override.Rates = sliding(m.firstRate, time.Second).Rates
		}
		limit.Overrides[tenantKey(tenant)] = override
	}
	return limit
}

func measureShares(roundTrip time.Duration) func(*run) {
	return func(r *run) {
		for _, mix := range tenantMixes {
			r.share(mix, 1, roundTrip)
			r.share(mix, fleetSize, roundTrip)
		}
	}
}

// share judges ten seconds in which every tenant has parked tasks. It ignores -scale, since the target is for that span.
func (r *run) share(mix tenantMix, workers int, roundTrip time.Duration) {
	const backlog = 3 * shareSpan
	shared := sliding(sharedRate, time.Second)
	t := r.newTrial(workerSpec{Recipe: sluice, Limit: mix.limit(), Shared: &shared})
	defer t.close()
	for tenant, tasks := range mix.shares(sharedRate*backlog.Seconds(), backlog) {
		t.enqueueEach(int(tasks), func(id int) (*asynq.Task, []asynq.Option) { return newTask(tenant, id), nil })
	}
	place := t.placeRedis(roundTrip)
	began := time.Now()
	t.startWorkers(workers)
	t.awaitParked()
	t.sleep(time.Second)
	from := time.Now()
	if from.Sub(began)+shareSpan > backlog {
		r.note(textf("Shares, %s, workers: %d, %s", mix.name, workers, place), "not measured: parking was so slow that the backlog may run out", "")
		return
	}
	t.sleep(shareSpan)

	starts := startsBetween(t.finish().Starts, from, from.Add(shareSpan))
	byKey, worst, worstText := mockapi.ByKey(starts), -1.0, ""
	for tenant, due := range mix.shares(float64(len(starts)), shareSpan) {
		got := len(byKey[tenantKey(tenant)])
		if deviation := math.Abs(float64(got)/due - 1); deviation > worst {
			worst, worstText = deviation, textf("%d starts for %.1f at weight %v", got, due, mix.weights[tenant])
		}
	}
	used := float64(len(starts)) / (sharedRate * shareSpan.Seconds())
	r.add(textf("Shares of %d/1s, %s, workers: %d, %s: worst deviation, share used", sharedRate, mix.name, workers, place),
		textf("%s (%s), %s", percent(worst), worstText, percent(used)), "", "within 10%", worst >= 0 && worst <= 0.1)
}

// withoutKeys copies starts as a limit that all tenants share sees them.
func withoutKeys(starts []start) []start {
	starts = slices.Clone(starts)
	for i := range starts {
		starts[i].Key = ""
	}
	return starts
}
