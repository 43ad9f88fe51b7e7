package worker

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/declared"
	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/limit/clock"
	"github.com/sluice/sluice/internal/queue/survey"
	"github.com/sluice/sluice/internal/rules"
	"github.com/sluice/sluice/internal/status/activity"
	"github.com/sluice/sluice/internal/status/differences"
	"github.com/sluice/sluice/internal/status/forecast"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/throttle"
)

const (
	defaultKeysListed = 10
	maxKeysListed     = 1000
)

// An Inspector tells what is waiting, why and until when, for the whole fleet
// and every queue. It works in any process, and takes no token. Only RetryTasks and DropTasks move tasks.
// It is safe for concurrent use and needs no closing.
type Inspector struct {
	rdb       redis.UniversalClient
	cfg       Config
	client    *scheduler.Client
	activity  activity.Reader
	forecasts *forecast.Reader
	policies  rules.Policies
}

// NewInspector takes the Redis client and Config that the workers have. It makes no Redis call.
func NewInspector(rdb redis.UniversalClient, cfg Config) (*Inspector, error) {
	cfg, err := cfg.checked()
	if err != nil {
		return nil, err
	}
	client, err := scheduler.NewClient(rdb, cfg.forScheduler(nil))
	if err != nil {
		return nil, err
	}
	policies, err := rules.CheckPolicies(cfg.Policies)
	if err != nil {
		return nil, err
	}
	return &Inspector{
		rdb: rdb, cfg: cfg, client: client, activity: activity.NewReader(rdb, admit.Of(cfg.Limiter).Space()),
		forecasts: forecast.NewReader(rdb, admit.Of(cfg.Limiter), cfg.Tasks, policies), policies: policies,
	}, nil
}

// Status reads the state of the fleet. Unless it searches, its cost does not
// grow with the number of tasks or keys.
func (in *Inspector) Status(ctx context.Context, query StatusQuery) (Status, error) {
	switch {
	case query.Keys < 0 || query.Keys > maxKeysListed:
		return Status{}, fmt.Errorf("worker: StatusQuery.Keys is %d; it must be from 0 to %d", query.Keys, maxKeysListed)
	case len(query.Search) > throttle.MaxKeyBytes:
		return Status{}, fmt.Errorf("worker: StatusQuery.Search is longer than a key's %d bytes", throttle.MaxKeyBytes)
	case query.Keys == 0:
		query.Keys = defaultKeysListed
	}
	return inspect(ctx, in, func(s *snapshot) (Status, error) { return s.status(ctx, query) })
}

// Task finds a task in any queue. If there is none, the error is asynq.ErrTaskNotFound.
func (in *Inspector) Task(ctx context.Context, id string) (TaskStatus, error) {
	return inspect(ctx, in, func(s *snapshot) (TaskStatus, error) { return s.task(ctx, id) })
}

// A snapshot holds what is read from Redis once for a report, and shared by its parts.
type snapshot struct {
	*Inspector
	survey *survey.Survey
	now    time.Time // on the shared clock
	lease  clock.Lease
	pauses []throttle.Pause
	apis   []throttle.APIState
	queues []survey.QueueFigures
}

// inspect takes a snapshot and builds a report from it. It returns as soon as ctx
// ends, even if the Redis client goes on waiting.
func inspect[T any](ctx context.Context, in *Inspector, read func(*snapshot) (T, error)) (T, error) {
	var result, none T
	done := make(chan error, 1)
	go func() {
		s, err := in.takeSnapshot(ctx)
		if err == nil {
			result, err = read(s)
		}
		done <- err
	}()
	select {
	case err := <-done:
		if err != nil {
			return none, err
		}
		return result, nil
	case <-ctx.Done():
		return none, fmt.Errorf("worker: no answer from Redis: %w", ctx.Err())
	}
}

func (in *Inspector) takeSnapshot(ctx context.Context) (s *snapshot, err error) {
	s = &snapshot{Inspector: in}
	if s.lease, err = admit.Of(in.cfg.Limiter).ReadClock(ctx); err != nil {
		return nil, err
	}
	s.now = in.cfg.Limiter.Now()
	if s.pauses, err = in.cfg.Limiter.Pauses(ctx); err != nil {
		return nil, err
	}
	if s.apis, err = in.cfg.Limiter.APIStates(ctx); err != nil {
		return nil, err
	}
	if s.survey, err = survey.New(ctx, in.rdb, admit.Of(in.cfg.Limiter).Space()); err != nil {
		return nil, err
	}
	s.queues, err = s.survey.Queues(ctx)
	return s, err
}

func (s *snapshot) declared(limit string) bool {
	return slices.Contains(admit.Of(s.cfg.Limiter).Names(), limit)
}

func (s *snapshot) anyRule(limit string, match func(Rule) bool) bool {
	for _, rules := range s.cfg.Tasks {
		if slices.ContainsFunc(rules, func(rule Rule) bool { return rule.Limit == limit && match(rule) }) {
			return true
		}
	}
	return false
}

func (s *snapshot) queuePaused(name string) bool {
	return slices.ContainsFunc(s.queues, func(q survey.QueueFigures) bool { return q.Name == name && q.Paused })
}

func (s *snapshot) status(ctx context.Context, query StatusQuery) (Status, error) {
	batches, err := s.client.Batches(forecast.Skip(ctx))
	if err != nil {
		return Status{}, err
	}
	schedules, err := s.client.Schedules(ctx)
	if err != nil {
		return Status{}, err
	}
	// Lists are never nil, so that JSON has [] for a script to loop over.
	status := Status{
		Now: s.now, ClockHolder: s.lease.Holder, Limits: []LimitStatus{}, Queues: []QueueStatus{},
		Pauses:    append([]throttle.Pause{}, s.pauses...),
		Batches:   append([]scheduler.BatchInfo{}, batches...),
		Schedules: append([]scheduler.ScheduleInfo{}, schedules...),
	}
	waiting := map[string]int64{}
	for _, name := range admit.Of(s.cfg.Limiter).Names() {
		waiting[name] = 0
	}
	for _, q := range s.queues {
		status.Queues = append(status.Queues, QueueStatus{Name: q.Name, Paused: q.Paused, Pending: q.Pending, Active: q.Active})
		for name, count := range q.Waiting {
			waiting[name] += count
		}
	}
	if err := s.addHeldTypes(ctx, &status, waiting); err != nil {
		return Status{}, err
	}
	if err := s.addPolicyWaits(ctx, &status, waiting); err != nil {
		return Status{}, err
	}
	if err := s.addFailures(ctx, &status); err != nil {
		return Status{}, err
	}
	for _, name := range slices.Sorted(maps.Keys(waiting)) {
		limit, err := s.limit(ctx, name, waiting[name], query)
		if err != nil {
			return Status{}, err
		}
		status.Limits = append(status.Limits, limit)
	}
	status.APIs = s.apiStates(status)
	if err := s.addPauses(ctx, &status); err != nil {
		return Status{}, err
	}
	if status.SilentSince, err = s.silentSince(ctx); err != nil {
		return Status{}, err
	}
	fleet, err := declared.Read(ctx, admit.Of(s.cfg.Limiter))
	if err != nil {
		return Status{}, err
	}
	status.Differences = differences.Of(fleet, declared.Declaration{})
	status.PlainWorkers = s.plainWorkers(ctx)
	if err := s.addTimes(ctx, &status); err != nil {
		return Status{}, err
	}
	return status, nil
}
