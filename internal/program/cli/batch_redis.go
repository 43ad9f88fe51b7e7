package cli

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/outcome"
	"github.com/sluice/sluice/internal/program/journal"
	"github.com/sluice/sluice/internal/queue/batch"
	"github.com/sluice/sluice/internal/status/forecast"
	"github.com/sluice/sluice/internal/telemetry"
	"github.com/sluice/sluice/scheduler"
)

// A reply may have to wait in Redis for the command to be run again.
const replyRetention = 7 * 24 * time.Hour

// A redisStore keeps a run's lines in one batch that any worker may serve. A line has the same
// task in every command, so an operator's retry and the command's own cannot both call it.
type redisStore struct {
	run     *batchRun
	exists  bool           // the batch is in Redis
	size    int64          // how many indexes it has there
	queued  []journal.Line // by index
	waiting []int64        // the indexes whose end is not in the journal
}

// prepare stops the run that --restart discards.
func (s *redisStore) prepare(ctx context.Context) error {
	r := s.run
	if !r.flags.Restart {
		return nil
	}
	if r.flags.ID != nil {
		if found, err := s.find(ctx, *r.flags.ID); err != nil {
			return err
		} else if found {
			return fmt.Errorf("batch %q is in Redis; to start afresh, give --restart another --id, or none", *r.flags.ID)
		}
	}
	if id, _ := r.journal.Batch(); id != "" && !r.flags.DryRun {
		if err := r.client.CancelBatch(ctx, id); !errors.Is(err, scheduler.ErrBatchNotFound) {
			return err
		}
	}
	return nil
}

func (s *redisStore) find(ctx context.Context, id string) (bool, error) {
	info, err := s.run.client.Batch(forecast.Skip(ctx), id)
	if errors.Is(err, scheduler.ErrBatchNotFound) {
		return false, nil
	}
	if queue := s.run.in.task.Queue; err == nil && info.Queue != queue {
		err = fmt.Errorf("batch %q is in queue %q, and the task is now for queue %q", id, info.Queue, queue)
	}
	return err == nil, err
}

func (s *redisStore) catchUp(ctx context.Context) (err error) {
	r := s.run
	id, queued := r.journal.Batch()
	rejoins := id == "" // if the batch is there, the run has gone on without it
	if id != "" {
		if s.exists, err = s.find(ctx, id); err != nil {
			return err
		}
	}
	if s.exists && r.flags.idOr(id) != id {
		return fmt.Errorf("this run is batch %q in Redis; give that --id or none, or add --restart to call every line again", id)
	}
	if !s.exists {
		if err := r.checkBatchIsSpare(); err != nil {
			return err
		}
		id, queued = r.flags.idOr(r.journal.Run()), nil
		if s.exists, err = s.find(ctx, id); err != nil {
			return err
		}
	}
	if r.useBatch(id); !s.exists {
		return nil
	}
	if err := s.join(ctx, queued); err != nil {
		return err
	}
	s.placeLines()
	var called []int64
	for index, id := range s.queued {
		state := r.journal.State(id)
		if state != journal.Done {
			s.waiting = append(s.waiting, int64(index))
		}
		if rejoins && !r.flags.DryRun && (state == journal.Done || state == journal.Unknown) {
			called = append(called, int64(index))
		}
	}
	if err := r.batch.Withdraw(ctx, called); err != nil {
		return err
	}
	if err := s.collect(ctx, func(index int64, o journal.Outcome) error {
		// Only an answer settles a call that may have been carried out.
		if id := s.queued[index]; o.State == journal.Done || r.journal.State(id) != journal.Unknown && r.journal.State(id) != o.State {
			return r.journal.Record(id, o)
		}
		return nil
	}); err != nil {
		return err
	}
	// An operator may have retried what the journal has as failed or unknown.
	return s.noteWaiting()
}

// join checks that the batch holds the run's lines. One that has more tasks than the journal knows
// of was made by enqueue or on another machine, and is taken up if it has this input's lines in order.
func (s *redisStore) join(ctx context.Context, known []journal.Line) error {
	r := s.run
	origin, err := r.batch.Origin(ctx)
	if err != nil {
		return err
	}
	s.size, s.queued = origin.Total, known
	if len(known) < int(s.size) && int(s.size) <= len(r.lines) {
		s.queued = slices.Concat(known, idsOf(r.lines[len(known):s.size]))
	}
	same := len(s.queued) >= int(s.size)
	if origin.Lines != "" {
		same = same && origin.Lines == digestOf(s.queued[:s.size])
	} else {
		same = same && strings.HasPrefix(origin.Fingerprint, r.in.fingerprint)
	}
	switch {
	case !same:
		return batchMismatch(r.batch.ID)
	case origin.Lines == "" && origin.Dropped > 0: // earlier releases did not record which
		return fmt.Errorf("tasks of batch %q were cancelled; to call every line again, give another --id", r.batch.ID)
	case len(known) > 0 && len(known) == len(s.queued):
		return nil
	}
	for index := len(known); index < len(s.queued); index++ {
		callID := batch.TaskID(r.batch.ID, int64(index))
		if origin.Run != "" {
			callID = journal.CallID(origin.Run, s.queued[index])
		}
		if err := r.journal.KeepCallID(s.queued[index], callID); err != nil {
			return err
		}
	}
	if len(known) == 0 {
		if err := r.journal.SetBatch(r.batch.ID); err != nil {
			return err
		}
	}
	return r.journal.Queue(s.queued[len(known):])
}

func digestOf(lines []journal.Line) string {
	hash := sha256.New()
	for _, line := range lines {
		fmt.Fprintln(hash, line)
	}
	return hex.EncodeToString(hash.Sum(nil))
}

// placeLines finds the line of each task.
func (s *redisStore) placeLines() {
	places := make(map[journal.Line]int, len(s.run.lines))
	for at := range s.run.lines {
		places[s.run.lines[at].id] = at
	}
	for _, id := range s.queued {
		at, found := places[id]
		if !found {
			at = noLine
		}
		s.run.tasks = append(s.run.tasks, at)
	}
}

// noteWaiting takes back the earlier outcomes of the lines that are to run. Should the batch then be lost, they are not taken for failures.
func (s *redisStore) noteWaiting() error {
	for _, index := range s.waiting {
		if err := s.run.journal.Record(s.queued[index], journal.Outcome{}); err != nil {
			return err
		}
	}
	return s.run.journal.Sync()
}

func (s *redisStore) submit(ctx context.Context) error {
	r := s.run
	if r.tally[journal.Unfinished] == 0 && len(s.waiting) == 0 {
		return nil
	}
	if err := s.grow(ctx); err != nil {
		return err
	}
	var open []int64
	for index, at := range r.tasks {
		if r.isOpen(at) {
			open = append(open, int64(index))
		}
	}
	unwanted := slices.DeleteFunc(s.waiting, func(index int64) bool { return r.isOpen(r.tasks[index]) })
	s.waiting = slices.Concat(unwanted, open)
	if err := errors.Join(r.batch.Withdraw(ctx, unwanted), s.noteWaiting()); err != nil {
		return err
	}
	if len(open) == 0 {
		return s.drain(ctx)
	}
	return s.enqueue(ctx, open)
}

// grow gives an index to each open line that has none. The journal knows of the batch before
// Redis does, and of an index after Redis has the batch, so that a kill leaves nothing in doubt.
func (s *redisStore) grow(ctx context.Context) error {
	r := s.run
	growth := batch.Growth{Lines: digestOf(nil), Run: r.journal.Run(), Keep: max(r.in.task.Retention, replyRetention)}
	if !s.exists {
		if err := r.journal.SetBatch(r.batch.ID); err != nil {
			return err
		}
		if err := r.batch.Grow(ctx, growth, r.limiter.Now()); err != nil {
			return err
		}
	}
	known, hasIndex := len(s.queued), make([]bool, len(r.lines))
	for _, at := range r.tasks {
		if at != noLine {
			hasIndex[at] = true
		}
	}
	for at := range r.wanted {
		if r.lines[at].open && !hasIndex[at] {
			r.tasks, s.queued = append(r.tasks, at), append(s.queued, r.lines[at].id)
		}
	}
	if err := r.journal.Queue(s.queued[known:]); err != nil {
		return err
	}
	growth.From, growth.To, growth.Lines = s.size, int64(len(s.queued)), digestOf(s.queued)
	return r.batch.Grow(ctx, growth, r.limiter.Now())
}

func (s *redisStore) enqueue(ctx context.Context, indexes []int64) (err error) {
	r := s.run
	spans, err := telemetry.NewTasks(r.options.TracerProvider, r.options.MeterProvider, r.options.Propagator)
	if err != nil {
		return err
	}
	ctx, span := spans.Send(ctx, r.in.task.Queue, r.in.task.Type)
	defer func() { span.End(err) }()
	f := feeder{run: r, shared: true, retention: r.in.task.Retention, headers: spans.Headers(ctx)}
	if r.output.wantsReplies() {
		f.retention = max(f.retention, replyRetention)
	}
	say("Enqueueing %s in batch %q.", tasks(int64(len(indexes))), r.batch.ID)
	r.shown.start(int64(len(indexes)))
	defer r.shown.stop()
	for n, index := range indexes {
		line, err := r.route(index)
		if err == nil {
			err = f.add(ctx, line)
		}
		if err != nil {
			return err
		}
		if n > 0 && n%chunkTasks == 0 {
			r.shown.show(int64(n), "enqueued", "")
		}
	}
	return f.flush(ctx)
}

func (*redisStore) wrap(calls asynq.Handler) asynq.Handler { return calls }

func (*redisStore) failed(int64, error) {}

func (s *redisStore) tend(ctx context.Context) error {
	for {
		var unrecorded error
		// Any other error means that Redis is away, which the worker logs, or that the batch is gone, which the watcher finds.
		_ = s.collect(ctx, func(index int64, o journal.Outcome) error {
			unrecorded = s.end(index, o)
			return unrecorded
		})
		if unrecorded != nil {
			return unrecorded
		}
		if err := sleep(ctx, pollInterval); err != nil {
			return err
		}
	}
}

// drain leaves the waiting tasks to other workers only if the user has named the batch. Nobody expects a stopped command to go on paying.
func (s *redisStore) drain(ctx context.Context) error {
	var err error
	if s.run.flags.ID == nil {
		err = s.run.batch.Withdraw(ctx, s.waiting)
	}
	return errors.Join(err, s.collect(ctx, s.end))
}

func (s *redisStore) end(index int64, o journal.Outcome) error {
	if at := s.run.tasks[index]; at != noLine {
		return s.run.end(at, o)
	}
	return s.run.journal.Record(s.queued[index], o)
}

// collect gives record the outcome of each waiting task that has ended.
func (s *redisStore) collect(ctx context.Context, record func(index int64, o journal.Outcome) error) error {
	ended := map[int64]bool{}
	err := s.run.batch.Ends(ctx, s.waiting, func(end batch.End) error {
		err := record(end.Index, s.outcomeOf(end))
		ended[end.Index] = err == nil
		return err
	})
	if len(ended) > 0 {
		s.waiting = slices.DeleteFunc(s.waiting, func(index int64) bool { return ended[index] })
	}
	return err
}

func (s *redisStore) outcomeOf(end batch.End) journal.Outcome {
	switch {
	case end.Kind == batch.Dropped:
		return journal.Outcome{State: journal.Cancelled}
	case end.Kind == batch.Failed && (outcome.IsUnknown(end.Text) || batch.EndedOutside(end.Text) && !s.run.in.task.IsRepeatable()):
		return journal.Outcome{State: journal.Unknown, Error: end.Text}
	case end.Kind == batch.Failed && outcome.IsExpired(end.Text):
		return journal.Outcome{State: journal.Expired, Error: end.Text}
	case end.Kind == batch.Failed:
		return journal.Outcome{State: journal.Failed, Error: end.Text}
	case !s.run.output.wantsReplies():
		return journal.Outcome{State: journal.Done}
	}
	return journal.Outcome{State: journal.Done, Reply: []byte(end.Text), Lost: end.Kind == batch.ReplyLost}
}
