package sim

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/reload"
	"github.com/sluice/sluice/worker"
)

// retryDelay is short, so that retries fall within a scenario.
const retryDelay = 2 * time.Second

var (
	errCallFailed = errors.New("the API failed the call")
	errKilled     = errors.New("the worker was killed")
)

// A workerProcess is one life of one worker.
type workerProcess struct {
	fleet   *Fleet
	number  int
	link    *link
	program *reload.Handler
	stop    func()
}

func (f *Fleet) startWorker(number int) {
	p := &workerProcess{fleet: f, number: number, link: f.newLink()}
	p.program = &reload.Handler{Handler: p}
	rdb, logger := p.link.client(), f.loggerOf(p.link)
	limiter := f.newLimiter(rdb, f.declaredLimits(), logger)
	server, err := worker.NewServer(rdb, asynq.Config{
		Concurrency: f.scenario.Slots, Queues: f.scenario.Queues,
		BaseContext: p.countPickup, ErrorHandler: p,
		RetryDelayFunc: func(int, error, *asynq.Task) time.Duration { return retryDelay },
	}, worker.Config{Limiter: limiter, Tasks: f.rules(p.noteSighting), Policies: f.policies(), Logger: logger})
	f.must(err)
	f.must(server.Start(p.program))
	p.stop = func() {
		server.Shutdown()
		limiter.Close()
		rdb.Close()
	}
	f.mu.Lock()
	f.workers[number] = p
	f.mu.Unlock()
	if f.running.Err() != nil {
		f.stopWorker(number)
	}
}

// stopWorker shuts a worker down, unless that has begun already.
func (f *Fleet) stopWorker(number int) {
	f.mu.Lock()
	p := f.workers[number]
	f.workers[number] = nil
	f.mu.Unlock()
	if p != nil {
		p.stop()
	}
}

// jobOf finds a task's job by its payload, which is the job's number.
func (f *Fleet) jobOf(task *asynq.Task) *Job {
	number, err := strconv.Atoi(string(task.Payload()))
	f.must(err)
	return f.history.Jobs[number]
}

// rules gives the scenario's rules. They call seen whenever they are applied to a job.
func (f *Fleet) rules(seen func(*Job)) worker.Rules {
	rules := worker.Rules{}
	for _, taskType := range f.scenario.Types {
		rules[taskType.Name] = nil
		for _, need := range taskType.Needs {
			rule := worker.Rule{Limit: need.Limit, Urgent: taskType.Urgent}
			if first := need == taskType.Needs[0]; first || need.Cost > 1 {
				rule.Cost = func(task *asynq.Task) (int64, error) {
					if first {
						seen(f.jobOf(task))
					}
					return need.Cost, nil
				}
			}
			if need.AnyOf {
				rule.AnyOf = f.scenario.Members
			}
			if need.PerTenant {
				rule.Key = func(task *asynq.Task) (string, error) { return TenantKey(f.jobOf(task).Tenant), nil }
			}
			if need.PerTenant && len(f.scenario.Limits[need.Limit].Tiers) > 0 {
				rule.Tier = func(task *asynq.Task) (string, error) {
					return f.scenario.tierOf(need.Limit, f.jobOf(task).Tenant), nil
				}
			}
			rules[taskType.Name] = append(rules[taskType.Name], rule)
		}
	}
	return rules
}

func (p *workerProcess) noteSighting(job *Job) {
	p.fleet.history.record(func(now time.Duration) { job.Sightings = append(job.Sightings, Sighting{now, p.number}) })
}

func (p *workerProcess) countPickup() context.Context {
	h := p.fleet.history
	h.record(func(time.Duration) { h.Pickups++ })
	return context.Background()
}

func (p *workerProcess) ProcessTask(ctx context.Context, task *asynq.Task) error {
	if p.link.isDead() {
		return errKilled
	}
	if job := p.fleet.jobOf(task); p.snoozes(job) {
		return worker.Snooze(job.Type.Policy.Snooze)
	}
	retried, _ := asynq.GetRetryCount(ctx)
	call := &Call{Job: p.fleet.jobOf(task), Worker: p.number, Member: worker.Key(ctx), Retried: retried, Header: task.Headers()[jobHeader]}
	return p.fleet.makeCall(ctx, call, p.link, taskReporter{})
}

func (p *workerProcess) HandleError(_ context.Context, task *asynq.Task, err error) {
	if job := p.fleet.jobOf(task); !p.link.isDead() {
		p.fleet.history.record(func(now time.Duration) {
			if errors.Is(err, worker.ErrExpired) {
				job.ToldExpired = now
			} else {
				job.Errors = append(job.Errors, err)
			}
		})
	}
}

// taskReporter is the [reporter] of the task whose context it is given.
type taskReporter struct{}

func (taskReporter) Observe(ctx context.Context, resp *http.Response) error {
	return worker.Observe(ctx, resp)
}

func (taskReporter) Settle(ctx context.Context, limit string, cost int64) error {
	return worker.Settle(ctx, limit, cost)
}
