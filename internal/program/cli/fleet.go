package cli

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/hibiken/asynq"
	"go.opentelemetry.io/otel/metric/noop"

	"github.com/sluice/sluice/internal/declared"
	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/program/httptask"
	"github.com/sluice/sluice/internal/rules"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

// A fleetSession is a session whose limiter, client and options go by what the workers declare.
type fleetSession struct {
	*session
	fleet declared.Fleet
	// file is what the config declares, and merged has the workers' declarations over it.
	file, merged declared.Declaration
}

func joinFleet(ctx context.Context, connected *session) (s *fleetSession, err error) {
	s = &fleetSession{session: connected}
	if s.fleet, err = declared.Read(ctx, admit.Of(s.limiter)); err != nil {
		return nil, err
	}
	s.file = s.declaration()
	for name, c := range s.cfg.Schedules {
		s.file.Schedules[name] = declared.Schedule{Cron: c.Cron, Timezone: c.Timezone, Queue: c.Task.Queue, Batch: c.File != ""}
	}
	s.merged = s.fleet.Over(s.file)

	limits := map[string]throttle.Limit{}
	for name, limit := range s.merged.Limits {
		limits[name] = throttle.Limit(limit)
	}
	if err := s.redeclare(limits); err != nil {
		return nil, fmt.Errorf("this release cannot use what the workers declare: %w", err)
	}

	s.options.Tasks, s.options.Policies, s.options.Schedules = worker.Rules{}, worker.Policies{}, map[string]scheduler.Schedule{}
	for name, taskType := range s.merged.Types {
		s.options.Tasks[name] = rulesOf(taskType)
	}
	for name, policy := range s.merged.Policies {
		s.options.Policies[name] = policyOf(policy)
	}
	for name, schedule := range s.merged.Schedules {
		s.options.Schedules[name] = scheduleToReportOn(schedule)
	}
	s.client, err = s.clientWith(nil)
	return s, err
}

// redeclare gives other limits to the limiter of a session that has no worker.
func (s *session) redeclare(limits map[string]throttle.Limit) error {
	checked, err := throttle.New(s.limits, throttle.Config{Limits: limits, MeterProvider: noop.NewMeterProvider()})
	if err != nil {
		return err
	}
	defer checked.Close()
	admit.Of(s.limiter).Redeclare(admit.Of(checked).Registry)
	return nil
}

func (s *fleetSession) limit(name string) (declared.Limit, error) {
	return findDeclared(s.merged.Limits, "limit", name)
}

func findDeclared[T any](all map[string]T, kind, name string) (T, error) {
	found, ok := all[name]
	if !ok {
		return found, fmt.Errorf("the fleet has no %s %q; its %ss are %q", kind, name, kind, slices.Sorted(maps.Keys(all)))
	}
	return found, nil
}

// declaration describes the config's limits and task types. rulesOf and policyOf are its inverse.
func (s *session) declaration() declared.Declaration {
	d := declared.Empty()
	for name, limit := range s.cfg.Limits {
		d.Limits[name] = declared.Limit(limit)
	}
	for name, task := range s.cfg.Tasks {
		taskType := declared.Type{Queue: task.Queue}
		for _, l := range task.Limits {
			taskType.Rules = append(taskType.Rules, declared.Rule{
				Limit: l.Name, AnyOf: l.AnyOf, Urgent: l.Urgent, Pushback: l.Pushback,
				Key: l.Key, Tier: l.Tier, Cost: l.Cost, FixedCost: l.FixedCost, Estimate: (*declared.Estimate)(l.Estimate),
			})
		}
		d.Types[name] = taskType
		if p := task.Policy; !p.IsZero() || task.Notify != nil {
			d.Policies[name] = declared.Policy{
				Expire: p.Expire, Merge: p.Merge, Ordered: p.Ordered, Notify: task.Notify,
				From: p.Hours.From, To: p.Hours.To, Days: p.Hours.Days, Timezone: p.Hours.Timezone, ZoneField: p.ZonePath,
			}
		}
	}
	return d
}

// rulesOf gives rules that read payloads as the workers do, or else fail with [rules.ErrElsewhere].
func rulesOf(taskType declared.Type) (all []worker.Rule) {
	for _, r := range taskType.Rules {
		task := httptask.Task{Limits: []httptask.Limit{{
			Name: r.Limit, AnyOf: r.AnyOf, Urgent: r.Urgent, Pushback: r.Pushback,
			Key: r.Key, Tier: r.Tier, Cost: r.Cost, FixedCost: r.FixedCost, Estimate: (*httptask.Estimate)(r.Estimate),
		}}}
		rule := task.Rules()[0]
		rule.Key, rule.Tier, rule.Cost = unlessInGo(r.Key, rule.Key), unlessInGo(r.Tier, rule.Tier), unlessInGo(r.Cost, rule.Cost)
		if rule.Tier == nil { // or a mix of workers with and without tiers would be refused
			rule.Tier = func(*asynq.Task) (string, error) { return "", nil }
		}
		all = append(all, rule)
	}
	return all
}

func policyOf(d declared.Policy) worker.Policy {
	hours := scheduler.Hours{From: d.From, To: d.To, Days: d.Days, Timezone: d.Timezone}
	p := httptask.Policy{Expire: d.Expire, Merge: d.Merge, Ordered: d.Ordered, Hours: hours, ZonePath: d.ZoneField}.ForWorker()
	p.Merge, p.Ordered = unlessInGo(d.Merge, p.Merge), unlessInGo(d.Ordered, p.Ordered)
	p.Hours.TimezoneOf = unlessInGo(d.ZoneField, p.Hours.TimezoneOf)
	p.Notify = d.Notify.Task()
	return p
}

func unlessInGo[T any](path string, read func(*asynq.Task) (T, error)) func(*asynq.Task) (T, error) {
	if path == declared.InGo {
		return func(*asynq.Task) (none T, _ error) { return none, rules.ErrElsewhere }
	}
	return read
}

// scheduleToReportOn gives a schedule that must not be run, since it lacks the real one's tasks.
func scheduleToReportOn(d declared.Schedule) scheduler.Schedule {
	schedule := scheduler.Schedule{Cron: d.Cron, Timezone: d.Timezone, Options: []asynq.Option{asynq.Queue(d.Queue)}}
	if d.Batch {
		schedule.Batch = func(context.Context, time.Time) iter.Seq2[*asynq.Task, error] {
			return func(yield func(*asynq.Task, error) bool) { yield(nil, rules.ErrElsewhere) }
		}
	} else {
		schedule.Task = asynq.NewTask("sluice:elsewhere", nil)
	}
	return schedule
}
