// Package schedule keeps the record of a schedule, through which replicas agree
// on who enqueues each tick.
package schedule

import (
	"context"
	"crypto/rand"
	"embed"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/queue"
)

//go:embed lua/*.lua
var luaFiles embed.FS

var (
	openScript  = queue.NewScript(luaFiles, "open")
	claimScript = queue.NewPutScript(luaFiles, "claim")
	leaseScript = queue.NewScript(luaFiles, "lease")
)

// A TickOutcome is what came of a claim.
type TickOutcome string

// The outcomes of ClaimTick.
const (
	TickEnqueued TickOutcome = "enqueued"
	TickSkipped  TickOutcome = "skipped"
	TickTaken    TickOutcome = "taken" // by another replica
)

// A Schedule is the record of one schedule, in the hash slot of its queue.
type Schedule struct {
	queue *queue.Queue
	name  string
}

// New makes no Redis call.
func New(q *queue.Queue, name string) Schedule { return Schedule{queue: q, name: name} }

// unfinishedKey names the set of ticks that are claimed, but whose batch is not yet fully enqueued.
func (s Schedule) unfinishedKey() string { return s.queue.Key("owed:" + s.name) }

// Open returns the time after which no tick of this spec has been claimed.
func (s Schedule) Open(ctx context.Context, spec string, now time.Time) (time.Time, error) {
	since, err := s.queue.Run(ctx, openScript, queue.Named("schedule", s.name, "spec", spec, "now", now.UnixMilli())).Int64()
	return time.UnixMilli(since), err
}

// State is a schedule's latest claim.
type State struct {
	Last       time.Time // zero before the first
	Outcome    TickOutcome
	Run        string // the ID of the latest task or batch
	Unfinished bool   // a batch is not yet fully enqueued
	Noted      Report // of Run; zero unless Note was called for it
}

// Read returns the zero state for a schedule that has never been due.
func (s Schedule) Read(ctx context.Context) (State, error) {
	pipe := s.queue.Redis().Pipeline()
	// Read the record first. A claim between the two reads then cannot make
	// an unfinished run look finished.
	fields := pipe.HMGet(ctx, s.queue.Key("schedule:"+s.name), "last", "outcome", "run", "noted_run", "noted_state", "noted_error")
	unfinished := pipe.Exists(ctx, s.unfinishedKey())
	if _, err := pipe.Exec(ctx); err != nil {
		return State{}, err
	}
	var record struct {
		Last    int64  `redis:"last"`
		Outcome string `redis:"outcome"`
		Run     string `redis:"run"`

		NotedRun   string `redis:"noted_run"`
		NotedState string `redis:"noted_state"`
		NotedError string `redis:"noted_error"`
	}
	err := fields.Scan(&record)
	state := State{Outcome: TickOutcome(record.Outcome), Run: record.Run, Unfinished: unfinished.Val() == 1}
	if record.NotedRun == record.Run {
		state.Noted = Report{State: RunState(record.NotedState), Error: record.NotedError}
	}
	if record.Last != 0 {
		state.Last = time.UnixMilli(record.Last)
	}
	return state, err
}

// A Claim asks for one tick.
type Claim struct {
	Tick        time.Time
	Run         string // the ID of the tick's task or batch
	SkipOverlap bool
	// ByHand asks for a run beside the ticks. Tick is then its time.
	ByHand bool
	// Task is nil for a batch. The tick is then unfinished until MarkFinished.
	Task  *queue.Encoded
	Route queue.Route
	// Notice, if there is one, is sent when Task ends.
	Notice *queue.Notice
}

// ClaimTick succeeds for one replica, and for no tick before the latest claimed.
func (s Schedule) ClaimTick(ctx context.Context, c Claim, now time.Time) (TickOutcome, error) {
	args := queue.PutArgs(now, "schedule", s.name, "tick", c.Tick.UnixMilli(), "attempt", rand.Text(), "run", c.Run,
		"skipOverlap", c.SkipOverlap, "byHand", c.ByHand)
	if c.Task != nil {
		args = args.With(c.Notice.Fields()...).WithTask(c.Task, c.Route, now)
	}
	outcome, err := s.queue.Run(ctx, claimScript, args).Text()
	return TickOutcome(outcome), err
}

// LeaseUnfinished leases a tick whose batch is not yet fully enqueued. If other
// replicas hold all such ticks, it returns only retry: when the first lease ends.
// If there are none, both times are zero.
func (s Schedule) LeaseUnfinished(ctx context.Context, now, until time.Time) (tick, retry time.Time, err error) {
	reply, err := s.queue.Ask(ctx, leaseScript, queue.Named("schedule", s.name, "now", now.UnixMilli(), "leaseEnd", until.UnixMilli()))
	switch {
	case err != nil:
	case reply.Has("tick"):
		tick = time.UnixMilli(reply.Int64("tick"))
	case reply.Has("retryAt"):
		retry = time.UnixMilli(reply.Int64("retryAt"))
	}
	return tick, retry, err
}

// SetLease moves the end of the lease on an unfinished tick.
func (s Schedule) SetLease(ctx context.Context, tick, until time.Time) error {
	return s.queue.Redis().ZAddXX(ctx, s.unfinishedKey(), redis.Z{Score: float64(until.UnixMilli()), Member: tick.UnixMilli()}).Err()
}

// MarkFinished notes that no more tasks will be enqueued for a tick's batch.
func (s Schedule) MarkFinished(ctx context.Context, tick time.Time) error {
	return s.queue.Redis().ZRem(ctx, s.unfinishedKey(), tick.UnixMilli()).Err()
}
