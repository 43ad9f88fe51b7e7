package worker

import (
	"context"
	"math"
	"net/http"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/status/activity"
	"github.com/sluice/sluice/internal/status/dashboard"
	"github.com/sluice/sluice/throttle"
)

// maxTieredKeys bounds the keys whose tiers are read for a plot's ceiling, one round trip each.
const maxTieredKeys = 20

// Dashboard serves a live, read-only page for the whole fleet, at whatever
// path it is mounted. The page loads nothing from elsewhere and shows no
// payloads. It does show keys and tasks' errors, and asks for no password: put
// it behind your own. For a page that can act, see [Inspector.DashboardWithActions].
func (in *Inspector) Dashboard() http.Handler {
	return dashboard.Handler(in.readDashboard, throttle.MaxKeyBytes, nil)
}

func (in *Inspector) readDashboard(ctx context.Context, query dashboard.Query) (dashboard.Reading, error) {
	reading, err := inspect(ctx, in, func(s *snapshot) (dashboard.Reading, error) { return s.reading(ctx, query) })
	if err != nil {
		in.cfg.Logger.DebugContext(ctx, "the dashboard cannot read Redis", "error", err)
	}
	return reading, err
}

func (s *snapshot) reading(ctx context.Context, query dashboard.Query) (dashboard.Reading, error) {
	status, err := s.status(ctx, StatusQuery{Search: query.Search, Keys: query.Keys})
	if err != nil {
		return dashboard.Reading{}, err
	}
	plots := map[string]dashboard.Plot{}
	for _, limit := range status.Limits {
		if plots[limit.Name], err = s.plot(ctx, limit); err != nil {
			return dashboard.Reading{}, err
		}
	}
	return dashboard.Reading{Status: status, Plots: plots}, nil
}

func (s *snapshot) plot(ctx context.Context, limit LimitStatus) (dashboard.Plot, error) {
	history, err := s.activity.History(ctx, limit.Name, s.now)
	if err != nil || !s.declared(limit.Name) {
		return dashboard.Plot{History: history, Window: 1}, err
	}
	busiest, err := s.activity.Busiest(ctx, limit.Name, s.now)
	if err != nil {
		return dashboard.Plot{}, err
	}
	// A key that was admitted nothing adds nothing to the rate, so it adds no ceiling.
	p := dashboard.Plot{History: history, Window: 1, Keys: len(busiest)}
	p.Keyed = s.anyRule(limit.Name, func(rule Rule) bool { return rule.Key != nil || rule.AnyOf != nil })
	if len(busiest) == 0 {
		busiest = []string{""}
	}
	rates, exact, err := s.plotRates(ctx, limit, busiest)
	if err != nil {
		return dashboard.Plot{}, err
	}
	for _, rate := range rates {
		p.Window = max(p.Window, min(60, math.Ceil(rate.seconds)))
	}
	if !exact || slices.Contains(rates, plotRate{}) {
		return p, nil
	}
	var withheld float64
	for i, rate := range rates {
		ceiling := rate.count * p.Window / rate.seconds
		p.Ceiling += ceiling
		p.Even = p.Even || rate.seconds > p.Window
		if learnt := s.learntRate(limit.Name, busiest[i]); learnt > 0 {
			withheld += max(0, ceiling-learnt*p.Window)
		}
	}
	if withheld > 0 {
		p.Learnt = p.Ceiling - withheld
	}
	if whole := s.widerAPI(limit.Name, ""); whole != nil && whole.LearntRate > 0 {
		p.Learnt = min(p.Ceiling-withheld, whole.LearntRate*p.Window)
	}
	return p, nil
}

type plotRate struct{ count, seconds float64 }

// plotRates gives each key's rate. They are not exact if there are more keys than can be listed, or than tiers are read for.
func (s *snapshot) plotRates(ctx context.Context, limit LimitStatus, keys []string) (rates []plotRate, exact bool, err error) {
	tiered := len(limit.Tiers) > 0
	exact = len(keys) < activity.MaxKeys && (!tiered || len(keys) <= maxTieredKeys)
	for _, key := range keys {
		inForce := s.cfg.Limiter.InForce(limit.Name, key).Rates
		if tiered && exact {
			usage, err := s.cfg.Limiter.Usage(ctx, limit.Name, key)
			if err != nil {
				return nil, false, err
			}
			inForce = nil
			for _, use := range usage.Rates {
				inForce = append(inForce, use.Rate)
			}
		}
		rates = append(rates, shortestRate(inForce))
	}
	return rates, exact, nil
}

// shortestRate gives the rate with the shortest period, which a plot of minutes shows best.
func shortestRate(rates []throttle.Rate) (shortest plotRate) {
	const month = 730 * time.Hour
	for _, rate := range rates {
		if seconds := rate.Per.Seconds() + float64(rate.Months)*month.Seconds(); shortest.seconds == 0 || seconds < shortest.seconds {
			shortest = plotRate{float64(rate.Count), seconds}
		}
	}
	return shortest
}
