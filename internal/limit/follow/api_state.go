package follow

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/counter"
	"github.com/sluice/sluice/internal/limit/ledger"
	"github.com/sluice/sluice/internal/telemetry"
)

// This file keeps what is known of the API behind each key on show: in this process, in the log and for status.

func remember(k *counter.Key, state ledger.APIState) {
	if state != (ledger.APIState{}) {
		k.Trouble.State.Store(new(state))
	} else if k.Trouble.State.Load() != nil {
		k.Trouble.State.Store(nil)
	}
}

// isWatched tells whether the key's breaker wants to hear of successes.
func isWatched(k *counter.Key) bool {
	state := k.Trouble.State.Load()
	return state != nil && state.Breaker != ledger.Closed
}

// publish remembers a state, logs any change, and lists the key for status. That may fail, since no limit depends on it.
func (f *Follower) publish(ctx context.Context, k *counter.Key, state ledger.APIState, event ledger.Event, words ledger.Words) {
	lim := k.Limit
	remember(k, state)
	if state.Passed.Stamp > 0 {
		f.evidenceOf(lim).hear(state.Passed)
	}
	if event != ledger.NoEvent {
		f.logEvent(ctx, k, state, event, words)
	}
	if k.IsScope() {
		f.shareOutage(ctx, k, state)
		return
	}
	// Listed for a little longer than the state lasts, so that not every refusal has to renew it.
	if (state.LearntRate > 0 || state.IsDown()) && state.KeepUntil > k.Trouble.ListedUntil.Load() {
		until := state.KeepUntil + time.Minute.Microseconds()
		k.Trouble.ListedUntil.Store(until)
		list := func() {
			if f.ledgers.NoteTroubled(f.env.Context(), f.env.Now().UnixMicro(), lim.Name, k.Name, until) != nil {
				k.Trouble.ListedUntil.Store(0)
			}
		}
		if f.env.Pipe.Sharded() { // the index may lie on another node, and a task must not wait for that one
			f.env.Go(list)
		} else {
			list()
		}
	}
}

func (f *Follower) logEvent(ctx context.Context, k *counter.Key, state ledger.APIState, event ledger.Event, words ledger.Words) {
	log := f.env.Log.With("limit", k.Limit.Name)
	if k.TaskType != "" {
		log = log.With("type", k.TaskType)
	} else if k.IsScope() {
		log = log.With("keys", "all")
	} else if f.env.KeyLabels && k.Name != "" { // a key may be a secret
		log = log.With("key", k.Name)
	}
	if words != (ledger.Words{}) && event != ledger.Recovered && event != ledger.Narrowed {
		log = log.With("status", words.Status, "message", words.Message)
	}
	level := slog.LevelInfo
	if event == ledger.Opened {
		level = slog.LevelWarn
	}
	log.Log(ctx, level, eventMessage(k, state, event))
}

// eventMessage names the scope of an event, and claims no more than the calls have shown.
func eventMessage(k *counter.Key, state ledger.APIState, event ledger.Event) string {
	var scope string
	switch {
	case k.TaskType != "":
		scope = " for one task type"
	case k.IsScope():
		scope = " for all keys"
	case k.Name != "":
		scope = " for one key"
	}
	switch event {
	case ledger.Opened:
		trouble := "the API is " + state.Breaker.Condition(k.Name == "" && !k.IsScope())
		if k == k.Limit.Whole { // the first probe may yet show that it is not down
			return trouble + " for several keys in a row; holding all keys and probing it now and then"
		}
		return trouble + scope + "; holding its tasks and probing it now and then"
	case ledger.Learning:
		return "the API allows less than the declared rate" + scope + "; slowing down to what it accepts"
	case ledger.Forgotten:
		return "the API accepts the declared rate again" + scope
	case ledger.Recovered:
		return "the API is back" + scope + "; releasing its tasks"
	default:
		return "other calls succeed, so only those that failed are to blame; releasing the rest"
	}
}

// Read is [counter.Counter.ReadKey], with the breaker of the whole limit in place of the key's while that one is open.
func (f *Follower) Read(ctx context.Context, need limit.Need) (limit.Reading, error) {
	r, err := f.counter.ReadKey(ctx, need)
	if err != nil || !f.registry.RulesOf(need.Limit).Outage {
		return r, err
	}
	whole, err := f.ledgers.Read(ctx, f.counter.Limit(need.Limit).Whole.AtNow())
	if whole.API.IsDown() {
		whole.API.LearntRate = r.API.LearntRate
		r.AllKeys, r.API, r.Words, r.SaidAt = true, whole.API, whole.Words, whole.SaidAt
	}
	return r, limit.Unavailable(err)
}

// ReadScopes reads the scopes wider than a key that calls have to pass, of all limits. They have no Bounds.
func (f *Follower) ReadScopes(ctx context.Context) (readings []limit.Reading, err error) {
	if err := f.registry.Refresh(ctx); err != nil {
		return nil, err
	}
	for _, name := range f.registry.Names() {
		for _, scope := range heldScopesOf(f.counter.Limit(name)) {
			state, err := f.ledgers.Read(ctx, scope.AtNow())
			if err != nil {
				return nil, limit.Unavailable(err)
			}
			readings = append(readings, limit.Reading{
				Limit: name, AllKeys: true, Type: scope.TaskType, State: state, Observe: f.registry.Observes(name),
			})
		}
	}
	return readings, nil
}

// Troubled reads up to [limit.MostTroubled] limits, task types and keys that have a learnt rate or an open breaker.
func (f *Follower) Troubled(ctx context.Context) ([]limit.Reading, error) {
	const most = limit.MostTroubled
	readings, err := f.ReadScopes(ctx)
	if err != nil {
		return nil, err
	}
	listed, err := f.ledgers.ListTroubled(ctx, f.env.Now().UnixMicro(), most)
	if err != nil {
		return nil, limit.Unavailable(err)
	}
	listed = slices.DeleteFunc(listed, func(k ledger.PausedKey) bool { return !f.registry.Declares(k.Limit) })
	ofKeys := make([]limit.Reading, len(listed))
	var reads errgroup.Group
	for i, k := range listed {
		reads.Go(func() (err error) {
			ofKeys[i], err = f.counter.ReadKey(ctx, limit.Need{Limit: k.Limit, Key: k.Key})
			return err
		})
	}
	if err := reads.Wait(); err != nil {
		return nil, err
	}
	readings = slices.DeleteFunc(append(readings, ofKeys...), func(r limit.Reading) bool { return r.API.LearntRate == 0 && !r.API.IsDown() })
	return readings[:min(len(readings), most)], nil
}

func heldScopesOf(lim *counter.Limit) (scopes []*counter.Key) {
	if lim.Rules().Outage {
		scopes = append(scopes, lim.Whole)
	}
	for _, taskType := range lim.Rules().FailingTypes {
		scopes = append(scopes, lim.Scope(taskType))
	}
	return scopes
}

// Forget drops what was learnt of the API behind one key of a declared limit, or behind all if key is empty.
func (f *Follower) Forget(ctx context.Context, name, key string) error {
	if err := f.registry.Refresh(ctx); err != nil {
		return err
	}
	troubled := func(ctx context.Context, now int64) ([]ledger.PausedKey, error) {
		all, err := f.ledgers.ListTroubled(ctx, now, 0)
		return ofLimit(all, name), err
	}
	return f.forKeys(ctx, name, key, troubled, func(k *counter.Key) error {
		if err := f.ledgers.Forget(ctx, k.AtNow()); err != nil {
			return err
		}
		f.publish(ctx, k, ledger.APIState{}, ledger.NoEvent, ledger.Words{})
		return nil
	})
}

// An index lists keys that have trouble of some kind.
type index func(ctx context.Context, now int64) ([]ledger.PausedKey, error)

func ofLimit(keys []ledger.PausedKey, name string) []ledger.PausedKey {
	return slices.DeleteFunc(keys, func(k ledger.PausedKey) bool { return k.Limit != name })
}

// forKeys releases one key of a limit. If key is empty, it also releases the limit's scopes and the keys in an index.
func (f *Follower) forKeys(ctx context.Context, name, key string, list index, release func(*counter.Key) error) error {
	lim := f.counter.Limit(name)
	keys := []*counter.Key{lim.Key(key)}
	if key == "" {
		listed, err := list(ctx, f.env.Now().UnixMicro())
		if err != nil {
			return limit.Unavailable(err)
		}
		keys = append(keys, lim.Whole) // it may be counting failures, though it holds nothing yet
		for _, taskType := range lim.Rules().FailingTypes {
			keys = append(keys, lim.Scope(taskType))
		}
		for _, k := range listed {
			if its := f.counter.Limit(k.Limit); its != nil {
				keys = append(keys, its.Key(k.Key))
			}
		}
	}
	var calls errgroup.Group
	calls.SetLimit(64)
	for _, k := range keys {
		calls.Go(func() error {
			defer k.ForgetRefusal()
			return release(k)
		})
	}
	return limit.Unavailable(calls.Wait())
}

// AddTrouble fills in a limit's lowest learnt rate, open breakers and last status, as this process last saw its keys.
func (f *Follower) AddTrouble(stats *telemetry.LimitStats) {
	lim, now := f.counter.Limit(stats.Limit), f.env.Now().UnixMicro()
	stats.LastStatus = f.evidenceOf(lim).lastStatus.Load()
	count := func(k *counter.Key) {
		api := k.Trouble.State.Load()
		if api == nil || api.KeepUntil < now {
			return
		}
		if api.LearntRate > 0 && (stats.LearntRate == 0 || api.LearntRate < stats.LearntRate) {
			stats.LearntRate = api.LearntRate
		}
		if api.IsDown() && k.TaskType != "" {
			stats.FailingTypes = append(stats.FailingTypes, k.TaskType)
		} else if api.IsDown() {
			stats.OpenBreakers = append(stats.OpenBreakers, k.Name)
		}
	}
	lim.EachKey(count)
	for _, scope := range heldScopesOf(lim) {
		count(scope)
	}
}
