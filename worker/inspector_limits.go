package worker

import (
	"cmp"
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/limit/ledger"
	"github.com/sluice/sluice/internal/queue/survey"
	"github.com/sluice/sluice/throttle"
)

// keysReadAtOnce hides round trips and leaves most of the connection pool to the workers.
const keysReadAtOnce = 4

func (s *snapshot) limit(ctx context.Context, name string, waiting int64, query StatusQuery) (LimitStatus, error) {
	backlog, err := s.survey.Backlog(ctx, name, query.Keys)
	if err != nil {
		return LimitStatus{}, err
	}
	limit := LimitStatus{
		Name: name, Backlog: Backlog{Waiting: waiting, Urgent: min(backlog.Urgent, waiting), WaitingSince: backlog.Oldest},
		KeyCount: backlog.Keys, Keys: []KeyStatus{},
	}
	if !s.declared(name) {
		return limit, nil
	}
	bounds := s.cfg.Limiter.InForce(name, "")
	limit.Mode, limit.Reserve, limit.Tiers = cmp.Or(bounds.Mode, throttle.Enforce), reserveOf(bounds), s.tiers(name)
	var seen ledger.Tally
	if limit.Mode == throttle.Observe {
		if seen, err = admit.Of(s.cfg.Limiter).Tally(ctx, name); err != nil {
			return LimitStatus{}, err
		}
		limit.Observed = &ObservedStatus{Calls: seen.Calls, WouldHold: seen.WouldHold}
		if seen.Since != 0 {
			limit.Observed.Since = time.UnixMicro(seen.Since)
		}
	}
	busiest, err := s.activity.Busiest(ctx, name, s.now)
	if err != nil {
		return LimitStatus{}, err
	}
	down, slowed := s.apiKeys(name)
	active := distinct(backlog.Deepest, membersOf(backlog.Deepest), observedKeys(seen), down, busiest, membersOf(busiest), s.pausedKeys(name), slowed)
	limit.KeyCount = max(limit.KeyCount, int64(len(active)))
	if len(active) == 0 {
		active = []string{""}
	}
	// The keys with the longest backlogs come first, so this cut keeps them all.
	candidates := active[:min(len(active), max(len(backlog.Deepest), query.Keys))]
	if limit.Keys, err = s.keys(ctx, name, backlog, candidates, query.Keys); err != nil {
		return LimitStatus{}, err
	}
	if query.Search != "" {
		err = s.narrow(ctx, &limit, backlog, active, query)
	}
	addWouldHold(limit.Keys, seen)
	return limit, err
}

// membersOf gives the members of those keys that are pools. A pool's row has its waiting tasks, and theirs have the use.
func membersOf(keys []string) (members []string) {
	for _, key := range keys {
		if limit.IsPool(key) {
			members = append(members, limit.Members(key)...)
		}
	}
	return members
}

func observedKeys(seen ledger.Tally) []string {
	keys := make([]string, len(seen.Keys))
	for i, key := range seen.Keys {
		keys[i] = key.Key
	}
	return keys
}

func addWouldHold(keys []KeyStatus, seen ledger.Tally) {
	wouldHold := make(map[string]int64, len(seen.Keys))
	for _, key := range seen.Keys {
		wouldHold[key.Key] = key.WouldHold
	}
	for i, key := range keys {
		keys[i].WouldHold = wouldHold[key.Key]
	}
}

func (s *snapshot) pausedKeys(limit string) (paused []string) {
	for _, pause := range s.pauses {
		if pause.Limit == limit && pause.Key != "" {
			paused = append(paused, pause.Key)
		}
	}
	return paused
}

// keys reads the candidates that have the longest backlogs. Ties keep their order.
func (s *snapshot) keys(ctx context.Context, limit string, backlog survey.Backlog, candidates []string, most int) ([]KeyStatus, error) {
	backlogs, err := s.survey.Keys(ctx, backlog, candidates)
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(backlogs, func(a, b survey.KeyBacklog) int { return cmp.Compare(b.Waiting, a.Waiting) })
	found := make([]KeyStatus, min(len(backlogs), most))
	var group errgroup.Group
	group.SetLimit(keysReadAtOnce)
	for i := range found {
		group.Go(func() (err error) {
			found[i], err = s.key(ctx, limit, backlogs[i])
			return err
		})
	}
	return found, group.Wait()
}

func (s *snapshot) key(ctx context.Context, limit string, backlog survey.KeyBacklog) (KeyStatus, error) {
	usage, err := s.usage(ctx, limit, backlog)
	if err != nil {
		return KeyStatus{}, err
	}
	key := KeyStatus{
		Key: backlog.Key, Tier: usage.Tier, Weight: usage.Weight, Rates: []RateStatus{},
		Concurrency: usage.Concurrency, Running: usage.Running, Reserved: int(s.reserved(limit, backlog.Key, usage.Tier, int64(usage.Concurrency))),
		Live: usage.Live, Pause: usage.Pause, API: usage.API,
		Backlog: Backlog{Waiting: backlog.Waiting, Urgent: backlog.Urgent, WaitingSince: backlog.Oldest},
	}
	for _, use := range usage.Rates {
		capacity := use.Count
		if use.Window == throttle.Bucket {
			capacity = use.Burst
		}
		key.Rates = append(key.Rates, RateStatus{
			Rate: use.Rate.String(), Window: use.Window, Capacity: capacity, Used: use.Used, Remaining: use.Remaining,
			Reserved: s.reserved(limit, backlog.Key, usage.Tier, capacity),
		})
	}
	return key, nil
}

// distinct joins lists and keeps the first of each repeat.
func distinct(lists ...[]string) []string {
	seen := map[string]bool{}
	return slices.DeleteFunc(slices.Concat(lists...), func(s string) bool {
		repeat := seen[s]
		seen[s] = true
		return repeat
	})
}
