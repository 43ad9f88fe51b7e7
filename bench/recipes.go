package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

// recipe is a way to run asynq under a limit.
type recipe string

const (
	sluice   recipe = "Sluice"
	bare     recipe = "bare asynq"
	retrying recipe = "retry, asynq's defaults"
	polling  recipe = "retry, 100 ms polls"
	sleeping recipe = "sleep in the handler"
	// semaphore waits in the handler for an element of a Redis list. It has no leases, so a worker that dies takes its slots along.
	semaphore recipe = "a Redis list as a semaphore"
	// awsAdaptive gives each process an AWS SDK retryer of its own.
	awsAdaptive recipe = "AWS adaptive mode"
)

// serve starts a server that follows the spec's recipe.
func (s workerSpec) serve(rdb *redis.Client, cfg asynq.Config, handler asynq.HandlerFunc) (shutdown func()) {
	limit := s.Limit
	switch s.Recipe {
	case sluice:
		limits, rules := map[string]throttle.Limit{limitName: limit}, taskRules
		if s.Shared != nil {
			limits[sharedLimitName] = *s.Shared
			rules = worker.Rules{taskType: {taskRules[taskType][0], {Limit: sharedLimitName}}}
		}
		if s.Urgent {
			urgent := slices.Clone(rules[taskType])
			urgent[0].Urgent = true
			rules = worker.Rules{taskType: rules[taskType], urgentType: urgent}
		}
		limiter := must(throttle.New(rdb, throttle.Config{Limits: limits}))
		server := must(worker.NewServer(rdb, cfg, worker.Config{Limiter: limiter, Tasks: rules}))
		check(server.Start(handler))
		return func() {
			server.Shutdown()
			limiter.Close()
		}
	case retrying:
		handler = limited(rdb, redis_rate.PerSecond(int(limit.Rates[0].Count)), keyOf, handler)
		cfg = retryingWhenLimited(cfg)
	case polling:
		handler = limited(rdb, withBurst(limit.Rates[0], 5), keyOf, handler)
		cfg = retryingWhenLimited(cfg)
		cfg.TaskCheckInterval, cfg.DelayedTaskCheckInterval = 100*time.Millisecond, 100*time.Millisecond
	case sleeping:
		if s.Shared != nil {
			handler = sleepingWhenLimited(limited(rdb, within(s.Shared.Rates[0]), sharedKey, handler))
		}
		handler = sleepingWhenLimited(limited(rdb, within(limit.Rates[0]), keyOf, handler))
	case semaphore:
		handler = withSemaphore(rdb, handler)
	case awsAdaptive:
		handler = withAdaptiveRetries(rate.Limit(limit.Rates[0].Count)/fleetSize, handler)
		cfg = retryingWhenLimited(cfg)
	}
	server := asynq.NewServerFromRedisClient(rdb, cfg)
	check(server.Start(handler))
	return server.Shutdown
}

// withBurst takes the burst out of the steady rate, so that together they keep to the limit.
func withBurst(rate throttle.Rate, burst int) redis_rate.Limit {
	return redis_rate.Limit{Rate: int(rate.Count) - burst, Burst: burst, Period: rate.Per}
}

// within is the most that redis_rate, which is a bucket, can be given under a rate.
func within(rate throttle.Rate) redis_rate.Limit {
	if rate.Window == throttle.Bucket {
		return redis_rate.Limit{Rate: int(rate.Count), Burst: int(rate.Burst), Period: rate.Per}
	}
	return withBurst(rate, 2)
}

func sharedKey(*asynq.Task) string { return sharedLimitName }

type comeBackError struct{ after time.Duration }

func (comeBackError) Error() string { return "rate limited" }

func limited(rdb *redis.Client, limit redis_rate.Limit, key func(*asynq.Task) string, next asynq.HandlerFunc) asynq.HandlerFunc {
	limiter := redis_rate.NewLimiter(rdb)
	return func(ctx context.Context, task *asynq.Task) error {
		result, err := limiter.Allow(ctx, key(task), limit)
		if err != nil {
			return err
		}
		if result.Allowed == 0 {
			return comeBackError{result.RetryAfter}
		}
		return next(ctx, task)
	}
}

func retryingWhenLimited(cfg asynq.Config) asynq.Config {
	cfg.IsFailure = func(err error) bool { return !errors.As(err, new(comeBackError)) }
	cfg.RetryDelayFunc = func(retried int, err error, task *asynq.Task) time.Duration {
		if comeBack, ok := errors.AsType[comeBackError](err); ok {
			return comeBack.after
		}
		return asynq.DefaultRetryDelayFunc(retried, err, task)
	}
	return cfg
}

func sleepingWhenLimited(next asynq.HandlerFunc) asynq.HandlerFunc {
	return func(ctx context.Context, task *asynq.Task) error {
		for {
			err := next(ctx, task)
			comeBack, ok := errors.AsType[comeBackError](err)
			if !ok {
				return err
			}
			time.Sleep(comeBack.after)
		}
	}
}

const semaphoreKey = "semaphore"

func fillSemaphore(ctx context.Context, rdb *redis.Client, slots int) {
	check(rdb.RPush(ctx, semaphoreKey, make([]string, slots)).Err())
}

func withSemaphore(rdb *redis.Client, next asynq.HandlerFunc) asynq.HandlerFunc {
	return func(ctx context.Context, task *asynq.Task) error {
		if err := rdb.BLPop(ctx, 0, semaphoreKey).Err(); err != nil {
			return err
		}
		err := next(ctx, task)
		return errors.Join(err, rdb.RPush(ctx, semaphoreKey, "").Err())
	}
}
