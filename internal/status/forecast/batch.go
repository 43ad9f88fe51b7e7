package forecast

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/queue/survey"
	"github.com/sluice/sluice/internal/rules"
)

// A Batch names a batch.
type Batch struct{ Queue, ID string }

// retryPoll is how late asynq may be in taking up a retry.
const retryPoll = 5 * time.Second

// Batch covers the tasks of one of the query's batches, of which so many wait. A cancelled batch has no time.
func (f *Forecast) Batch(name Batch, waiting int64) Estimate {
	q := f.queues[name.Queue]
	if q == nil {
		return Estimate{}
	}
	b, found := q.Batches[name.ID]
	switch {
	case !found, b.Cancelled:
		return Estimate{}
	case waiting == 0:
		return Estimate{At: f.now}
	case q.stop.note != "":
		return Estimate{Note: q.stop.note}
	}
	parts, retrying := f.partsOf(q, b, waiting), !b.LastRetry.IsZero()
	if len(parts) == 0 && !retrying { // its tasks are pending, or in lanes that it does not list
		parts = whole(f.linesThat(func(l *line) bool {
			return l.queue == q && (l.heldBy.IsZero() || l.tasks > survey.HeldRead || l.copies > 1)
		}))
	}
	e, _ := f.latest(parts)
	if e.At.IsZero() {
		return e
	}
	// A batch has not finished without the tasks that the time leaves out.
	e.AtLeast = e.Note != ""
	if retry := f.now.Add(max(time.Until(b.LastRetry), 0)); retrying && retry.Add(retryPoll).After(e.At) {
		e.At, e.AtLeast = slices.MaxFunc([]time.Time{e.At, retry}, time.Time.Compare), true
		e.Note = cmp.Or(e.Note, "some of its tasks wait for a retry")
	}
	return f.withPolicies(e, parts)
}

// partsOf gives the lines that a batch's tasks are known to be in, up to the last of them.
func (f *Forecast) partsOf(q *queueState, b survey.BatchFigures, waiting int64) (parts []part) {
	for _, l := range f.linesThat(func(l *line) bool { return l.queue == q }) {
		rank, listed := b.Ranks[l.name]
		if listed && slices.ContainsFunc(l.policies, (*rules.Policy).ActsEarly) {
			rank += waiting // such tasks get their places from a worker, after the batch has noted its last
		}
		if b.Held[l.name] {
			parts = append(parts, part{l, l.end})
		} else if rank > 0 {
			parts = append(parts, part{l, l.startOf(min(float64(rank), l.tasks), 0)})
		}
	}
	return parts
}

type skipKey struct{}

// Skip marks a read of batches whose caller needs no times, or has a forecast of its own.
func Skip(ctx context.Context) context.Context { return context.WithValue(ctx, skipKey{}, true) }

// Skipped tells whether ctx comes from [Skip].
func Skipped(ctx context.Context) bool { return ctx.Value(skipKey{}) != nil }
