package sim

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/reload"
	"github.com/sluice/sluice/throttle"
)

func (f *Fleet) apply(c Change) {
	ctx := context.Background()
	switch c.Kind {
	case Set:
		concurrency := f.scenario.Limits[c.Limit].Concurrency
		f.must(f.Limiter.Set(ctx, c.Limit, c.Key, throttle.Override{Rates: c.Rates, Concurrency: concurrency}))
	case Reset:
		f.must(f.Limiter.Reset(ctx, c.Limit, c.Key))
	case Pause:
		f.must(f.Limiter.Pause(ctx, c.Limit, c.Key, 0))
	case Resume:
		f.must(f.Limiter.Resume(ctx, c.Limit, c.Key))
	case Reload:
		f.reload(c)
	}
}

func (f *Fleet) reload(c Change) {
	f.mu.Lock()
	limit := f.declared[c.Limit]
	limit.Rates = c.Rates
	f.declared[c.Limit] = limit
	workers := slices.Clone(f.workers)
	f.mu.Unlock()
	for _, p := range workers {
		if p != nil {
			f.must(p.program.Reload(reload.Config{Limits: f.declaredLimits(), Tasks: f.rules(p.noteSighting), Policies: f.policies(), Handler: p}))
		}
	}
}

func (f *Fleet) declaredLimits() map[string]throttle.Limit {
	f.mu.Lock()
	defer f.mu.Unlock()
	return maps.Clone(f.declared)
}

// inject returns when the fault is over.
func (f *Fleet) inject(fault Fault) {
	switch fault.Kind {
	case Kill:
		f.changeLinkOf(fault.Worker, func(l *link) { l.dead = true })
		f.replaceWorker(fault)
	case Restart:
		f.replaceWorker(fault)
	case Freeze:
		f.changeLinkOf(fault.Worker, func(l *link) { l.frozenUntil = time.Now().Add(fault.For) })
	case LoseReplies:
		f.changeLinks(func(l *link) { l.lossy = true })
		f.sleep(fault.For)
		f.changeLinks(func(l *link) { l.lossy = false })
	case RestartRedis, EmptyRedis:
		f.changeLinks(func(l *link) { l.down = true })
		f.sleep(fault.For)
		f.must(f.Redis.ScriptFlush(context.Background()).Err())
		if fault.Kind == EmptyRedis {
			f.must(f.Redis.FlushAll(context.Background()).Err())
			// A client lists a queue only once, and asynq's Inspector finds no task in one that is not listed.
			for _, taskType := range f.scenario.Types {
				f.must(f.Redis.SAdd(context.Background(), "asynq:queues", taskType.queue()).Err())
			}
		}
		f.changeLinks(func(l *link) { l.down = false })
	}
}

func (f *Fleet) replaceWorker(fault Fault) {
	f.actors.Go(func() { f.stopWorker(fault.Worker) })
	if f.sleep(fault.For) {
		f.startWorker(fault.Worker)
	}
}

func (f *Fleet) changeLinks(change func(*link)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, l := range f.links {
		l.change(func() { change(l) })
	}
}

func (f *Fleet) changeLinkOf(worker int, change func(*link)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if p := f.workers[worker]; p != nil {
		p.link.change(func() { change(p.link) })
	}
}
