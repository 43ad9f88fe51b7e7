package scheduler

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/rules"
	"github.com/sluice/sluice/internal/telemetry"
)

// clockMaxAge is how long a Client goes by the shared clock without reading it again.
const clockMaxAge = 30 * time.Second

// A Client enqueues tasks and batches, and reports on batches and schedules.
// Unlike asynq's client it knows the limits, so a task that would only wait
// is parked straight away. It is safe for concurrent use, and needs
// no closing.
type Client struct {
	rdb       redis.UniversalClient
	cfg       Config
	telemetry *telemetry.Tasks
	schedules []*checkedSchedule
	policies  rules.Policies

	registered sync.Map // the queue names that asynq has been told of

	mu        sync.Mutex
	syncedAt  time.Time
	nextPlace time.Time
}

// NewClient makes no Redis call. Give it the same limits, Tasks and Policies as the workers have.
func NewClient(rdb redis.UniversalClient, cfg Config) (*Client, error) {
	if rdb == nil {
		return nil, errors.New("scheduler: the Redis client is nil")
	}
	cfg, err := cfg.checked()
	if err != nil {
		return nil, err
	}
	c := &Client{rdb: rdb, cfg: cfg}
	if c.policies, err = rules.CheckPolicies(cfg.Policies); err != nil {
		return nil, err
	}
	if c.telemetry, err = telemetry.NewTasks(cfg.TracerProvider, cfg.MeterProvider, cfg.Propagator); err != nil {
		return nil, err
	}
	if c.schedules, err = c.checkedSchedules(); err != nil {
		return nil, err
	}
	return c, nil
}

// Enqueue is asynq's Client.EnqueueContext, with all its options and errors,
// and passes on the trace context of ctx. If other tasks already wait for one
// of the task's limits, and none is pending, it joins them, in asynq's scheduled state and
// with no NextProcessAt. A task whose key or cost cannot be found is refused.
func (c *Client) Enqueue(ctx context.Context, task *asynq.Task, opts ...asynq.Option) (_ *asynq.TaskInfo, err error) {
	encoded, route, err := c.prepare(task, opts)
	if err != nil {
		return nil, err
	}
	info := encoded.Info
	ctx, span := c.telemetry.Send(ctx, info.Queue, info.Type)
	defer func() { span.End(err) }()
	encoded.AddHeaders(c.telemetry.Headers(ctx))

	q := c.queue(info.Queue)
	if _, known := c.registered.Load(q.Name); !known {
		if err := q.Register(ctx); err != nil {
			return nil, err
		}
		c.registered.Store(q.Name, true)
	}
	place, err := c.reservePlaces(ctx, 1)
	if err != nil {
		return nil, err
	}
	// Only a worker can see that a key has changed tier, or keep an urgent task behind those that are still pending.
	route.ViaPending = route.ViaPending || route.Tiered || route.Lane.IsUrgent()
	parked, err := q.Enqueue(ctx, encoded, route, place)
	if err != nil {
		return nil, err
	}
	if parked {
		info.State, info.NextProcessAt = asynq.TaskStateScheduled, time.Time{}
	}
	return info, nil
}

func (c *Client) queue(name string) *queue.Queue {
	return queue.New(c.rdb, admit.Of(c.cfg.Limiter).Space(), name)
}

func (c *Client) prepare(task *asynq.Task, opts []asynq.Option) (*queue.Encoded, queue.Route, error) {
	encoded, err := queue.Encode(task, opts...)
	if err != nil {
		return nil, queue.Route{}, err
	}
	route, err := c.route(task)
	route.ViaPending = route.ViaPending || !encoded.Info.Deadline.IsZero()
	return encoded, route, err
}

func (c *Client) route(task *asynq.Task) (queue.Route, error) {
	limiter := admit.Of(c.cfg.Limiter)
	needs, err := rules.Needs(rules.Of(c.cfg.Tasks, task.Type()), task, limiter)
	policy := c.policies.Of(task.Type())
	if err == nil {
		err = policy.Check(task)
	}
	if errors.Is(err, rules.ErrTemporary) { // a worker will apply the rules again
		return queue.Route{ViaPending: policy.ActsEarly()}, nil
	}
	if err != nil {
		return queue.Route{}, err
	}
	route := rules.Route(needs, limiter)
	route.ViaPending = policy.ActsEarly()
	return route, nil
}

// now reads the shared clock. A process that only enqueues has no job that keeps it in step.
func (c *Client) now(ctx context.Context) (time.Time, error) {
	c.mu.Lock()
	first, stale := c.syncedAt.IsZero(), time.Since(c.syncedAt) > clockMaxAge
	if stale && !first {
		c.syncedAt = time.Now()
	}
	c.mu.Unlock()

	if stale {
		// Only the first read must succeed. After that the clock drifts too little to matter.
		if _, err := admit.Of(c.cfg.Limiter).ReadClock(ctx); err != nil && first {
			return time.Time{}, fmt.Errorf("read the shared clock: %w", err)
		}
		c.mu.Lock()
		c.syncedAt = time.Now()
		c.mu.Unlock()
	}
	return c.cfg.Limiter.Now(), nil
}

// reservePlaces returns the first of count places, a microsecond apart. They come
// after every place that the client has reserved, so its tasks keep their order.
func (c *Client) reservePlaces(ctx context.Context, count int) (time.Time, error) {
	first, err := c.now(ctx)
	if err != nil {
		return time.Time{}, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if first.Before(c.nextPlace) {
		first = c.nextPlace
	}
	c.nextPlace = first.Add(time.Duration(count) * time.Microsecond)
	return first, nil
}
