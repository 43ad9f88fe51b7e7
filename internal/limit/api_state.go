package limit

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/limit/bucket"
	"github.com/sluice/sluice/internal/limit/live"
)

// This file keeps what is known of the API behind each key on show: in this process, in the log and for status.

func (k *key) sawAPI(state bucket.APIState) {
	if state != (bucket.APIState{}) {
		k.api.Store(&state)
	} else if k.api.Load() != nil {
		k.api.Store(nil)
	}
	k.watched.Store(state.Breaker != bucket.Closed)
}

var eventMessages = map[bucket.Event]string{
	bucket.Learning:  "the API allows less than the declared rate; slowing down to what it accepts",
	bucket.Forgotten: "the API accepts the declared rate again",
	bucket.Recovered: "the API is back; releasing its tasks",
}

// publish logs a change of state, and lists the key for status. That may fail, since no limit depends on it.
func (k *key) publish(ctx context.Context, state bucket.APIState, event bucket.Event, words Words) {
	lim, l := k.limit, k.limit.limiter
	if event != bucket.NoEvent {
		k.logEvent(ctx, state, event, words)
	}
	if k == lim.whole {
		lim.shareOutage(ctx, state)
		return
	}
	// Listed for a little longer than the state lasts, so that not every refusal has to renew it.
	if (state.LearntRate > 0 || state.IsDown()) && state.KeepUntil > k.listedUntil.Load() {
		until := state.KeepUntil + time.Minute.Microseconds()
		k.listedUntil.Store(until)
		list := func() {
			if l.buckets.NoteTroubled(l.background.ctx, l.Now().UnixMicro(), lim.name, k.name, until) != nil {
				k.listedUntil.Store(0)
			}
		}
		if l.pipe.Sharded() { // the index may lie on another node, and a task must not wait for that one
			l.background.run(list)
		} else {
			list()
		}
	}
}

func (k *key) logEvent(ctx context.Context, state bucket.APIState, event bucket.Event, words Words) {
	l := k.limit.limiter
	log := l.log.With("limit", k.limit.name)
	if k == k.limit.whole {
		log = log.With("keys", "all")
	} else if l.keyLabels && k.name != "" { // a key may be a secret
		log = log.With("key", k.name)
	}
	if words != (Words{}) && event != bucket.Recovered {
		log = log.With("status", words.Status, "message", words.Message)
	}
	if event == bucket.Opened {
		log.WarnContext(ctx, "the API is "+state.Breaker.Condition()+"; holding its tasks and probing it now and then")
	} else {
		log.InfoContext(ctx, eventMessages[event])
	}
}

// Troubled reads up to 100 keys and limits that have a learnt rate or an open breaker.
func (l *Limiter) Troubled(ctx context.Context) ([]Reading, error) {
	const most = 100
	if err := l.refresh(ctx); err != nil {
		return nil, err
	}
	var readings []Reading
	for _, name := range l.Names() {
		if lim := l.limits()[name]; lim.rules.Load().outage {
			state, err := l.buckets.Read(ctx, lim.whole.atNow())
			if err != nil {
				return nil, unavailable(err)
			}
			readings = append(readings, Reading{Limit: name, AllKeys: true, State: state})
		}
	}
	listed, err := l.buckets.ListTroubled(ctx, l.Now().UnixMicro(), most)
	if err != nil {
		return nil, unavailable(err)
	}
	listed = slices.DeleteFunc(listed, func(k bucket.PausedKey) bool { return !l.Declares(k.Limit) })
	keys := make([]Reading, len(listed))
	var reads errgroup.Group
	for i, k := range listed {
		reads.Go(func() (err error) {
			keys[i], err = l.Read(ctx, Need{Limit: k.Limit, Key: k.Key})
			if keys[i].AllKeys { // the limit's breaker is listed once
				keys[i].AllKeys, keys[i].API = false, bucket.APIState{LearntRate: keys[i].API.LearntRate}
			}
			return err
		})
	}
	if err := reads.Wait(); err != nil {
		return nil, err
	}
	readings = slices.DeleteFunc(append(readings, keys...), func(r Reading) bool { return r.API.LearntRate == 0 && !r.API.IsDown() })
	return readings[:min(len(readings), most)], nil
}

// forget drops what was learnt of the API behind one key, or behind all if name is empty.
func (lim *limit) forget(ctx context.Context, name string) error {
	l := lim.limiter
	if err := l.refresh(ctx); err != nil {
		return err
	}
	keys := []*key{lim.key(name)}
	if name == "" {
		listed, err := l.buckets.ListTroubled(ctx, l.Now().UnixMicro(), 0)
		if err != nil {
			return unavailable(err)
		}
		keys = append(keys, lim.whole)
		for _, k := range listed {
			if k.Limit == lim.name {
				keys = append(keys, lim.key(k.Key))
			}
		}
	}
	var calls errgroup.Group
	calls.SetLimit(64)
	for _, k := range keys {
		calls.Go(func() error {
			defer k.forgetRefusal()
			k.sawAPI(bucket.APIState{})
			return l.buckets.Forget(ctx, k.atNow())
		})
	}
	if err := calls.Wait(); err != nil || name != "" || !lim.rules.Load().outage {
		return unavailable(err)
	}
	return l.put(ctx, live.Entry{Kind: live.Outage, Limit: lim.name}, "")
}
