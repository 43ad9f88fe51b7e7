package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http/httptrace"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/outcome"
	"github.com/sluice/sluice/internal/program/journal"
	"github.com/sluice/sluice/internal/queue/batch"
	"github.com/sluice/sluice/throttle"
)

const (
	// syncInterval bounds what a power cut can lose. No call waits for the disk,
	// since a call that is held after its admission may go over the limit.
	syncInterval = 50 * time.Millisecond
	// refillInterval is how long a little room in the store may stay unused.
	refillInterval = 20 * time.Millisecond
)

var (
	// errNotSent ends a task that got a slot after the run was told to stop. Its line stays unfinished.
	errNotSent = errors.New("the run is stopping")
	// errCutShort is a line's outcome from just before its call until there is a better one.
	errCutShort = fmt.Errorf("%w: the command ended during the call", outcome.ErrUnknown)
)

// A localStore stands in for Redis. It keeps a few thousand lines in the embedded
// store, and writes each call to the journal and the limits' counts as it happens.
type localStore struct {
	run         *batchRun
	counts      map[string]*journal.Counts // by limit
	backlog     *backlog
	calling     sync.Map     // has the index of each call that must not be repeated, while it may have been carried out
	failedBytes atomic.Int64 // of the failed tasks that the store still has

	mu      sync.Mutex
	unsaved map[int]journal.Outcome // those that the journal could not take, by the line's place
}

func (s *localStore) prepare(ctx context.Context) (err error) {
	s.counts, s.unsaved = map[string]*journal.Counts{}, map[int]journal.Outcome{}
	for _, l := range s.run.in.task.Limits {
		if s.counts[l.Name], err = s.run.openCounts(ctx, l.Name); err != nil {
			return err
		}
	}
	return nil
}

// catchUp has work only for a run that began with Redis.
func (s *localStore) catchUp(context.Context) error { return s.run.checkBatchIsSpare() }

func (s *localStore) submit(ctx context.Context) error {
	r := s.run
	if id, _ := r.journal.Batch(); id != "" && r.tally[journal.Unfinished] > 0 {
		if err := r.journal.SetBatch(""); err != nil {
			return err
		}
	}
	r.useBatch(r.flags.idOr(r.journal.Run()))
	s.backlog = newBacklog(r.cfg.Concurrency, r.route, func(needs []limit.Need) time.Duration { return s.ownWait(ctx, needs) })
	for at := range r.wanted {
		if r.lines[at].open {
			r.tasks = append(r.tasks, at)
			if err := errors.Join(ctx.Err(), s.backlog.add(int64(len(r.tasks)-1))); err != nil {
				return err
			}
		}
	}
	return r.batch.Grow(ctx, batch.Growth{To: int64(len(r.tasks)), Keep: replyRetention}, r.limiter.Now())
}

// ownWait is how long a line's keys would hold it. A limit with a pool or no key holds every line alike, and is left out.
func (s *localStore) ownWait(ctx context.Context, needs []limit.Need) (longest time.Duration) {
	for _, need := range needs {
		if need.Key != "" && !limit.IsPool(need.Key) {
			wait, _ := s.run.limiter.Forecast(ctx, throttle.Need{Limit: need.Limit, Key: need.Key, Cost: need.Cost, Tier: need.Tier, Urgent: need.Urgent}) // with no forecast, the line waits in the store
			longest = max(longest, wait)
		}
	}
	return longest
}

func (s *localStore) tend(ctx context.Context) error {
	var syncing sync.WaitGroup
	syncing.Go(func() { s.run.halt(s.keepSynced(ctx)) })
	s.run.halt(s.feed(ctx))
	syncing.Wait()
	return ctx.Err()
}

// feed keeps the store full until ctx ends.
func (s *localStore) feed(ctx context.Context) error {
	f, ticker := feeder{run: s.run}, time.NewTicker(refillInterval)
	defer ticker.Stop()
	for {
		line, found, err := s.backlog.take()
		if found {
			err = f.add(ctx, line)
		} else if err == nil {
			err = errors.Join(f.flush(ctx), s.deleteFailed(ctx))
			select {
			case <-ctx.Done():
				return ctx.Err()
			case <-s.backlog.roomy:
			case <-ticker.C:
			}
		}
		if err != nil {
			return err
		}
	}
}

// deleteFailed frees the store's copies of failed tasks, once there are enough. The journal has their outcomes.
func (s *localStore) deleteFailed(ctx context.Context) error {
	if s.failedBytes.Load() < refillBytes {
		return nil
	}
	s.failedBytes.Store(0)
	_, err := asynq.NewInspectorFromRedisClient(s.run.queue).DeleteAllArchivedTasks(s.run.in.task.Queue)
	return errors.Join(err, s.run.batch.DeleteFailures(ctx))
}

func (s *localStore) keepSynced(ctx context.Context) error {
	for {
		if err := sleep(ctx, syncInterval); err != nil {
			return err
		}
		if err := s.sync(); err != nil {
			return err
		}
	}
}

func (s *localStore) sync() error {
	err := s.run.journal.Sync()
	for _, counts := range s.counts {
		err = errors.Join(err, counts.Sync())
	}
	return err
}

// wrap calls the session's handler directly, so that a reply takes no room in the store.
func (s *localStore) wrap(asynq.Handler) asynq.Handler { return asynq.HandlerFunc(s.call) }

// call records a call before it is made, so that one in flight at a kill is unknown, and counts as spent.
func (s *localStore) call(ctx context.Context, task *asynq.Task) error {
	r := s.run
	index, _ := r.indexOf(ctx)
	at := r.tasks[index]
	// asynq gives up on a call whose lease ran out, as when the machine slept, and tries the task again.
	if _, calling := s.calling.Load(index); calling {
		return fmt.Errorf("%w (%w)", errCutShort, asynq.SkipRetry)
	}
	if !r.isOpen(at) {
		return nil
	}
	if r.working.Err() != nil {
		return errNotSent
	}
	spent, once := s.spentBy(ctx), !r.in.task.IsRepeatable()
	err := s.spend(spent)
	if err == nil && once {
		err = r.journal.Record(r.lines[at].id, journal.Outcome{State: journal.Unknown, Error: errCutShort.Error()})
	}
	if err != nil {
		r.halt(err)
		return errNotSent
	}
	if once {
		s.calling.Store(index, nil)
	}
	var connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	reply, err := r.calls.Call(ctx, task)
	var corrections []journal.Spend
	switch {
	case err == nil:
		if corrections = s.settled(spent, reply); !r.output.wantsReplies() {
			reply = nil
		}
		s.end(index, journal.Outcome{State: journal.Done, Reply: reply})
	case errors.Is(err, outcome.ErrUnknown):
		return err
	case once:
		s.save(at, journal.Outcome{}, r.journal.Record(r.lines[at].id, journal.Outcome{}))
	}
	s.calling.Delete(index)
	if err != nil && !connected.Load() { // the API saw nothing, as when there is no OAuth token
		for _, spend := range spent {
			spend.Tokens = -spend.Tokens
			corrections = append(corrections, spend)
		}
	}
	if err := s.spend(corrections); err != nil {
		r.halt(err)
	}
	return err
}

func (s *localStore) failed(index int64, err error) {
	state := journal.Failed
	if _, calling := s.calling.Load(index); calling || errors.Is(err, outcome.ErrUnknown) {
		state = journal.Unknown
	} else if errors.Is(err, outcome.ErrExpired) {
		state = journal.Expired
	}
	s.failedBytes.Add(int64(s.run.lines[s.run.tasks[index]].size) + taskBytes)
	s.end(index, journal.Outcome{State: state, Error: err.Error()})
}

func (s *localStore) end(index int64, o journal.Outcome) {
	at := s.run.tasks[index]
	s.backlog.remove(index)
	s.save(at, o, s.run.end(at, o))
}

// save keeps an outcome in memory and stops the run, if the journal gave an error for it.
func (s *localStore) save(at int, o journal.Outcome, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if delete(s.unsaved, at); err != nil {
		s.unsaved[at] = o
		s.run.halt(err)
	}
}

// drain gives up the copy of the input to make room for the outcomes that a full disk refused. Failing that, it prints them.
func (s *localStore) drain(context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.run
	if len(s.unsaved) > 0 {
		r.spool.Close()
		r.output.abandon()
	}
	for _, at := range slices.Sorted(maps.Keys(s.unsaved)) {
		if o := s.unsaved[at]; r.end(at, o) != nil {
			say("This outcome could not be recorded:")
			_ = (&jsonRows{encoder: newEncoder(os.Stderr)}).write(row{number: r.lines[at].number, outcome: o}) // there is nowhere left to report to
		}
	}
	return s.sync()
}

func (s *localStore) spend(spent []journal.Spend) error {
	for _, spend := range spent {
		if err := s.counts[spend.Limit].Add(spend); err != nil {
			return err
		}
	}
	return nil
}

func (s *localStore) spentBy(ctx context.Context) (spent []journal.Spend) {
	admission := admit.FromContext(ctx)
	if admission == nil {
		return nil
	}
	now := s.run.limiter.Now().UnixMicro()
	for _, need := range admission.Needs() {
		spent = append(spent, journal.Spend{At: now, Limit: need.Limit, Key: need.Key, Tier: need.Tier, Urgent: need.Urgent, Tokens: need.Cost})
	}
	return spent
}

// settled gives the differences between the estimated costs and those in a reply.
func (s *localStore) settled(spent []journal.Spend, reply []byte) (differences []journal.Spend) {
	for _, l := range s.run.in.task.Limits {
		if l.Settle == "" {
			continue
		}
		cost, err := l.RealCost(reply)
		if err != nil { // the estimate stands, and the handler has logged why
			continue
		}
		for _, spend := range spent {
			if spend.Tokens = cost - spend.Tokens; spend.Limit != l.Name || spend.Tokens == 0 {
				continue
			}
			if spend.Tokens > 0 { // a charge counts from now, and a refund goes back to where it came from
				spend.At = s.run.limiter.Now().UnixMicro()
			}
			differences = append(differences, spend)
		}
	}
	return differences
}
