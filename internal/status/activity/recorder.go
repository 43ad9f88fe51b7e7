package activity

import (
	"context"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/keys"
	"github.com/sluice/sluice/internal/queue/survey"
)

const (
	flushEvery = time.Second
	// maxSeconds bounds a limit's memory while a flush is stuck.
	maxSeconds = 60
)

// Recorder gathers one process's admissions. It is safe for concurrent use.
type Recorder struct {
	rdb   redis.UniversalClient
	space keys.Space
	now   func() time.Time

	mu      sync.Mutex
	pending map[string]*unflushed
	timer   timer
}

// unflushed is the cost that one limit admitted since the last flush.
type unflushed struct {
	latest   int64 // the Unix second of the latest admission
	bySecond map[int64]int64
	byKey    map[string]int64
}

// NewRecorder writes to the Redis that holds the queues. now is the shared clock.
func NewRecorder(rdb redis.UniversalClient, space keys.Space, now func() time.Time) *Recorder {
	return &Recorder{rdb: rdb, space: space, now: now, pending: map[string]*unflushed{}}
}

// Add notes an admission, in memory.
func (r *Recorder) Add(limit, key string, cost int64) {
	cost = max(cost, 1)
	second := r.now().Unix()
	r.mu.Lock()
	defer r.mu.Unlock()
	t := r.pending[limit]
	if t == nil {
		t = &unflushed{bySecond: map[int64]int64{}, byKey: map[string]int64{}}
		r.pending[limit] = t
	}
	t.latest = second
	if len(t.bySecond) < maxSeconds {
		t.bySecond[second] += cost
	}
	if len(t.byKey) < MaxKeys || t.byKey[key] > 0 {
		t.byKey[key] += cost
	}
}

// Run writes what was added once a second, and a last time when ctx ends.
func (r *Recorder) Run(ctx context.Context) {
	ticker := time.NewTicker(flushEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			r.flush(ctx)
			r.flushRuns(ctx)
		case <-ctx.Done():
			r.flush(ctx)
			return
		}
	}
}

func (r *Recorder) flush(ctx context.Context) {
	r.mu.Lock()
	byLimit := r.pending
	r.pending = map[string]*unflushed{}
	r.mu.Unlock()
	if len(byLimit) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushEvery)
	defer cancel()

	totals := map[string]*redis.IntCmd{}
	pipe := r.rdb.Pipeline()
	for limit, t := range byLimit {
		for second, cost := range t.bySecond {
			history := historyKey(r.space, limit, second)
			if total := pipe.HIncrBy(ctx, history, admittedField(second), cost); second == t.latest {
				totals[limit] = total
			}
			pipe.Expire(ctx, history, Span)
		}
		busiest := busiestKey(r.space, limit, t.latest)
		for key, cost := range t.byKey {
			pipe.ZIncrBy(ctx, busiest, float64(cost), key)
		}
		pipe.ZRemRangeByRank(ctx, busiest, 0, -MaxKeys-1)
		pipe.Expire(ctx, busiest, busiestLife)
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return
	}

	// The first worker to report a second also samples its backlog, so that
	// this costs the same however large the fleet.
	firsts := map[string]int64{}
	for limit, total := range totals {
		if t := byLimit[limit]; total.Val() == t.bySecond[t.latest] {
			firsts[limit] = t.latest
		}
	}
	if len(firsts) > 0 {
		r.sampleBacklog(ctx, firsts)
	}
}

func (r *Recorder) sampleBacklog(ctx context.Context, secondOf map[string]int64) {
	backlogs, err := survey.New(ctx, r.rdb, r.space)
	if err != nil {
		return
	}
	queues, err := backlogs.Queues(ctx)
	if err != nil {
		return
	}
	pipe := r.rdb.Pipeline()
	for limit, second := range secondOf {
		var waiting int64
		for _, queue := range queues {
			waiting += queue.Waiting[limit]
		}
		history := historyKey(r.space, limit, second)
		pipe.HSet(ctx, history, waitingField(second), waiting)
		pipe.Expire(ctx, history, Span)
	}
	_, _ = pipe.Exec(ctx) // a lost sample is a gap in a plot
}
