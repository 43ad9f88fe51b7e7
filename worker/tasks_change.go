package worker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/stored"
	"github.com/sluice/sluice/internal/rules"
)

// RetryTasks puts failed, unknown, expired or retrying tasks back in line, and returns how many, also with an error. Each
// goes through its limits. A failed task gets all its retries again, and its batch goes on.
// A retrying task only stops waiting for the time of its next attempt.
func (in *Inspector) RetryTasks(ctx context.Context, filter TaskFilter) (int64, error) {
	if filter.State == string(stored.Waiting) {
		return 0, errors.New("waiting tasks are in line already; only failed, unknown, expired and retrying ones can be retried")
	}
	if _, err := admit.Of(in.cfg.Limiter).ReadClock(ctx); err != nil {
		return 0, err
	}
	limiter := admit.Of(in.cfg.Limiter)
	routeOf := func(t stored.Task) queue.Route {
		needs, _ := in.needsOfStored(t)
		route := rules.Route(needs, limiter)
		route.ViaPending = in.policies.Of(t.Message.Type).ActsEarly()
		return route
	}
	var nextPlace time.Time
	return in.change(ctx, filter, []stored.State{stored.Failed, stored.Unknown, stored.Expired, stored.Retrying}, nil, func(page []stored.Task) ([]stored.Result, error) {
		place := slices.MaxFunc([]time.Time{nextPlace, in.cfg.Limiter.Now()}, time.Time.Compare)
		nextPlace = place.Add(time.Duration(len(page)) * time.Microsecond)
		return stored.Retry(ctx, page, routeOf, in.policies.Callback, place)
	})
}

// DropTasks deletes failed, unknown, expired, retrying or waiting tasks, and returns how many, also with an error.
// A batch counts such a task as cancelled, unless it had failed. Running tasks are left alone.
func (in *Inspector) DropTasks(ctx context.Context, filter TaskFilter) (int64, error) {
	spare := func(t stored.Task) string { return in.whyNotOnlyOfKey(t, filter) }
	return in.change(ctx, filter, []stored.State{stored.Failed, stored.Unknown, stored.Expired, stored.Retrying, stored.Waiting}, spare, func(page []stored.Task) ([]stored.Result, error) {
		return stored.Drop(ctx, page, in.policies.Callback)
	})
}

// whyNotOnlyOfKey gives a reason if a task fits the filter only because the key is a member of its pool.
func (in *Inspector) whyNotOnlyOfKey(t stored.Task, f TaskFilter) (reason string) {
	if f.Key == "" {
		return ""
	}
	for _, l := range in.limitsOf(t) {
		if f.allowsLimit(l) {
			if l.Key == f.Key {
				return ""
			}
			reason = fmt.Sprintf("it can run at any member of its pool; to drop it, give the key %q", l.Key)
		}
	}
	return reason
}

// change applies an action to the tasks that fit the filter and are in one of the states. spare, which may be nil, gives a reason to leave one alone.
func (in *Inspector) change(ctx context.Context, filter TaskFilter, states []stored.State,
	spare func(stored.Task) string, act func([]stored.Task) ([]stored.Result, error)) (changed int64, err error) {
	if !filter.All && !filter.narrows() && len(filter.IDs) == 0 {
		return 0, errors.New("worker: the TaskFilter is empty; set All to act on every failed task")
	}
	var left leftAlone
	err = in.eachPage(ctx, filter, func(page []stored.Task) error {
		var fit []stored.Task
		for _, t := range page {
			var reason string
			if !slices.Contains(states, t.State) {
				reason = "its state is " + string(t.State)
			} else if spare != nil {
				reason = spare(t)
			}
			if reason == "" {
				fit = append(fit, t)
			} else {
				left.add(t.ID, reason)
			}
		}
		if len(fit) == 0 {
			return nil
		}
		results, err := act(fit)
		for i, result := range results {
			switch {
			case result == stored.Changed:
				changed++
			case result == stored.BatchCancelled:
				left.add(fit[i].ID, "its batch is cancelled")
			case len(filter.IDs) > 0: // among many, a task that has moved on no longer fits
				left.add(fit[i].ID, "it is no longer "+string(fit[i].State))
			}
		}
		return err
	})
	if left.count > 0 && err != nil {
		return changed, fmt.Errorf("%w; %w", err, left.err())
	} else if left.count > 0 {
		return changed, left.err()
	}
	return changed, err
}

// leftAlone counts the tasks that could not be changed, and keeps the reason for the first.
type leftAlone struct {
	count      int
	id, reason string
}

func (l *leftAlone) add(id, reason string) {
	if l.count++; l.count == 1 {
		l.id, l.reason = id, reason
	}
}

func (l *leftAlone) err() error {
	if l.count == 1 {
		return fmt.Errorf("task %.300q was left alone: %s", l.id, l.reason)
	}
	return fmt.Errorf("%d tasks were left alone, such as %.300q: %s", l.count, l.id, l.reason)
}
