package cli

import (
	"context"
	"encoding/hex"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/program/httptask"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/batch"
	"github.com/sluice/sluice/internal/rules"
)

const (
	// asynq's 25 retries would keep the command waiting for hours.
	batchRetries = 5
	// A chunk is one script, during which Redis serves nobody else.
	chunkTasks, chunkBytes = 50, 256 << 10
)

// A batchStore is where the lines wait for a worker: the config's Redis, or the embedded store.
// Its methods are called in the order in which they stand here.
type batchStore interface {
	// prepare comes while the journal is as the last command left it.
	prepare(ctx context.Context) error
	// catchUp records the outcomes that came while no command was running.
	catchUp(ctx context.Context) error
	// submit makes the open lines the ones that the batch is to run.
	submit(ctx context.Context) error
	wrap(calls asynq.Handler) asynq.Handler
	// tend ends lines as their outcomes come, until ctx ends.
	tend(ctx context.Context) error
	// failed hears that the command's own worker has failed a line for good.
	failed(index int64, err error)
	// drain records the last outcomes, once the worker has stopped.
	drain(ctx context.Context) error
}

func (r *batchRun) useBatch(id string) {
	r.batch = batch.Indexed{Queue: queue.New(r.queue, admit.Of(r.limiter).Space(), r.in.task.Queue), ID: id}
}

// A routedLine is a line on its way into the batch.
type routedLine struct {
	index    int64
	payload  []byte
	needs    []limit.Need
	route    queue.Route
	sequence string // what its type is ordered by, or ""
}

// route reads the line at an index of the batch, and finds where it will wait.
func (r *batchRun) route(index int64) (l routedLine, err error) {
	l = routedLine{index: index, route: queue.Route{Lane: batch.Lane(r.batch.ID)}}
	if l.payload, err = r.payload(r.tasks[index]); err != nil {
		return l, err
	}
	if path := r.in.task.Policy.Ordered; path != "" {
		l.sequence = httptask.Find(l.payload, path).String()
	}
	if l.needs, err = r.needsOf(l.payload); len(l.needs) > 0 {
		l.route = rules.Route(l.needs, admit.Of(r.limiter))
	}
	l.route.ViaPending = r.in.task.Policy.ActsEarly()
	return l, err
}

func (r *batchRun) needsOf(payload []byte) ([]limit.Need, error) {
	taskType := r.in.task.Type
	return rules.Needs(rules.Of(r.options.Tasks, taskType), asynq.NewTask(taskType, payload), admit.Of(r.limiter))
}

// A feeder adds lines to the run's batch, a chunk at a time.
type feeder struct {
	run       *batchRun
	shared    bool // with workers that have configs of their own
	retention time.Duration
	headers   map[string]string
	chunk     []batch.IndexedTask
	bytes     int
	lastPlace time.Time
}

func (f *feeder) add(ctx context.Context, l routedLine) error {
	r := f.run
	id := r.lines[r.tasks[l.index]].id
	headers := map[string]string{httptask.IDHeader: r.journal.CallID(id)}
	if f.shared {
		headers[httptask.RequestHeader] = hex.EncodeToString(id.Request[:])
	}
	options := append([]asynq.Option{asynq.MaxRetry(batchRetries)}, r.in.task.Options...)
	options = append(options, asynq.TaskID(batch.TaskID(r.batch.ID, l.index)), asynq.Retention(f.retention))
	task, err := queue.Encode(asynq.NewTaskWithHeaders(r.in.task.Type, l.payload, headers), options...)
	if err != nil {
		return err
	}
	task.AddHeaders(f.headers)
	f.chunk = append(f.chunk, batch.IndexedTask{Index: l.index, Task: batch.Task{Task: task, Route: l.route, Callback: r.in.task.Notify}})
	if f.bytes += task.Size(); len(f.chunk) < chunkTasks && f.bytes < chunkBytes {
		return nil
	}
	return f.flush(ctx)
}

func (f *feeder) flush(ctx context.Context) error {
	if len(f.chunk) == 0 {
		return nil
	}
	if now := f.run.limiter.Now(); now.After(f.lastPlace) {
		f.lastPlace = now
	}
	chunk, place := f.chunk, f.lastPlace.Add(time.Microsecond)
	f.chunk, f.bytes, f.lastPlace = nil, 0, f.lastPlace.Add(time.Duration(len(chunk))*time.Microsecond)
	return f.run.batch.Feed(ctx, chunk, f.run.flags.RetryUnknown, place)
}
