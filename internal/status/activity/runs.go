package activity

import (
	"context"
	"fmt"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/keys"
	"github.com/sluice/sluice/internal/limit"
)

const (
	// A run time is the mean of the latest runsKept runs, once there have been fewestRuns.
	runsKept, fewestRuns = 500, 3
	runsLife             = 24 * time.Hour
	// SecondsWatched is how many seconds of ends a reader gets.
	SecondsWatched = 8
)

func runsKey(space keys.Space, queue string) string { return space.Queue(queue) + "runs" }

func endsKey(space keys.Space, queue string, second int64) string {
	return space.Queue(queue) + "ends:" + strconv.FormatInt(second, 10)
}

// KindOf names the tasks that have the same limits, whatever their keys. A lane tells that much of its tasks.
func KindOf(needs []limit.Need) string {
	names := make([]string, len(needs))
	for i, need := range needs {
		names[i] = url.QueryEscape(need.Limit)
	}
	slices.Sort(names)
	return strings.Join(slices.Compact(names), "&")
}

// A timer gathers how long one worker's tasks hold their slots.
type timer struct {
	mu    sync.Mutex
	kinds map[queueKind]*runs
	ends  map[queueSecond]Ends
}

type queueKind struct{ queue, kind string }

type queueSecond struct {
	queue  string
	second int64
}

type runs struct {
	seconds []float64 // the latest, as a ring
	ended   int
	changed bool
	running map[*time.Time]struct{}
}

// Ends counts the runs that ended in one second, and sums how long they ran.
type Ends struct {
	Runs int64
	Ran  time.Duration
}

// Time times one run of a task, until stop is called.
func (r *Recorder) Time(queue string, needs []limit.Need) (stop func()) {
	t, id, began := &r.timer, queueKind{queue, KindOf(needs)}, time.Now()
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.kinds == nil {
		t.kinds, t.ends = map[queueKind]*runs{}, map[queueSecond]Ends{}
	}
	kind := t.kinds[id]
	if kind == nil {
		kind = &runs{running: map[*time.Time]struct{}{}}
		t.kinds[id] = kind
	}
	kind.running[&began] = struct{}{}
	return func() {
		ran, at := time.Since(began), queueSecond{queue, r.now().Unix()}
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(kind.running, &began)
		if len(kind.seconds) < runsKept {
			kind.seconds = append(kind.seconds, 0)
		}
		kind.seconds[kind.ended%runsKept] = ran.Seconds()
		kind.ended, kind.changed = kind.ended+1, true
		t.ends[at] = Ends{t.ends[at].Runs + 1, t.ends[at].Ran + ran}
	}
}

// flushRuns overwrites the run times of other workers, since any one has a fair sample.
func (r *Recorder) flushRuns(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, flushEvery)
	defer cancel()
	t, pipe := &r.timer, r.rdb.Pipeline()
	t.mu.Lock()
	for id, kind := range t.kinds {
		if sample := kind.sample(); sample != nil {
			s := Summarize(sample)
			pipe.HSet(ctx, runsKey(r.space, id.queue), id.kind, fmt.Sprintf("%.0f %.6f %.6f", s.Count, s.Mean, s.Deviation))
			pipe.Expire(ctx, runsKey(r.space, id.queue), runsLife)
		}
	}
	for at, ends := range t.ends {
		key := endsKey(r.space, at.queue, at.second)
		pipe.HIncrBy(ctx, key, "runs", ends.Runs)
		pipe.HIncrBy(ctx, key, "micros", ends.Ran.Microseconds())
		pipe.Expire(ctx, key, 2*SecondsWatched*time.Second)
	}
	clear(t.ends)
	t.mu.Unlock()
	_, _ = pipe.Exec(ctx) // without the figures, a forecast says that it lacks them
}

// sample gives the run times to report, or nil if there is no news. A task that has
// outlasted all that ended counts too, or handlers that hang would seem as fast as ever.
func (r *runs) sample() []float64 {
	if len(r.seconds) < fewestRuns {
		return nil
	}
	sample, longest := slices.Clone(r.seconds), slices.Max(r.seconds)
	for began := range r.running {
		if age := time.Since(*began).Seconds(); age > longest {
			sample, r.changed = append(sample, age), true
		}
	}
	if !r.changed {
		return nil
	}
	r.changed = false
	return sample
}

// A Summary describes a sample of values.
type Summary struct{ Count, Mean, Deviation float64 }

// Summarize needs at least one value.
func Summarize(sample []float64) Summary {
	s := Summary{Count: float64(len(sample))}
	for _, value := range sample {
		s.Mean += value
	}
	s.Mean /= s.Count
	for _, value := range sample {
		s.Deviation += (value - s.Mean) * (value - s.Mean)
	}
	s.Deviation = math.Sqrt(s.Deviation / max(s.Count-1, 1))
	return s
}

// Runs is how a queue's tasks have lately run.
type Runs struct {
	// Seconds holds the run times by [KindOf].
	Seconds map[string]Summary
	// Ends has the last few seconds that all workers have reported, latest first.
	Ends []Ends
}

// AllHad tells whether tasks have been timed, and every one of them had a limit.
func (r Runs) AllHad(limit string) bool {
	for kind := range r.Seconds {
		if !slices.Contains(strings.Split(kind, "&"), url.QueryEscape(limit)) {
			return false
		}
	}
	return len(r.Seconds) > 0
}

// Runs reads the whole fleet's figures for one queue.
func (r Reader) Runs(ctx context.Context, queue string, now time.Time) (Runs, error) {
	last := now.Add(-reportingLag).Unix()
	pipe := r.rdb.Pipeline()
	kinds := pipe.HGetAll(ctx, runsKey(r.space, queue))
	var seconds [SecondsWatched]*redis.MapStringStringCmd
	for i := range seconds {
		seconds[i] = pipe.HGetAll(ctx, endsKey(r.space, queue, last-int64(i)))
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return Runs{}, fmt.Errorf("read the run times of queue %q: %w", queue, err)
	}
	found := Runs{Seconds: map[string]Summary{}}
	for kind, text := range kinds.Val() {
		var s Summary
		if _, err := fmt.Sscan(text, &s.Count, &s.Mean, &s.Deviation); err == nil && s.Count > 0 {
			found.Seconds[kind] = s
		}
	}
	for _, second := range seconds {
		fields := second.Val()
		found.Ends = append(found.Ends, Ends{numberOr(fields["runs"], 0), time.Duration(numberOr(fields["micros"], 0)) * time.Microsecond})
	}
	return found, nil
}
