package sim

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/throttle"
)

// Every task has this header, timeout and retention, which waiting must not change.
const (
	jobHeader     = "job"
	taskTimeout   = 2 * time.Minute
	taskRetention = time.Hour
)

// offer brings a load's jobs, each at its time.
func (f *Fleet) offer(index int) {
	load := f.scenario.Loads[index]
	var bring func(*Job)
	switch load.Via {
	case StockClient:
		bring = f.producer(asynq.NewClientFromRedisClient(f.Redis).EnqueueContext)
	case SluiceClient:
		bring = f.producer(f.client.Enqueue)
	case Direct, DirectWithCancels:
		caller := f.startCaller(load.Via == DirectWithCancels)
		defer caller.finish()
		bring = caller.bring
	}
	for _, job := range f.history.Jobs {
		if job.Load == index {
			bring(job)
			if !f.sleep(load.Every) {
				return
			}
		}
	}
}

func (f *Fleet) arrive(job *Job) {
	f.history.record(func(now time.Duration) {
		f.arrivals++
		job.Arrived, job.Arrival = now, f.arrivals
	})
}

type enqueueFunc func(context.Context, *asynq.Task, ...asynq.Option) (*asynq.TaskInfo, error)

func (f *Fleet) producer(enqueue enqueueFunc) func(*Job) {
	return func(job *Job) {
		f.enqueueing <- struct{}{}
		defer func() { <-f.enqueueing }()
		f.arrive(job)
		task := asynq.NewTaskWithHeaders(job.Type.Name, []byte(strconv.Itoa(job.Number)), map[string]string{jobHeader: job.ID})
		_, err := enqueue(context.Background(), task, asynq.TaskID(job.ID), asynq.Queue(job.Type.queue()),
			asynq.MaxRetry(job.Type.MaxRetry), asynq.Timeout(taskTimeout), asynq.Retention(taskRetention))
		f.must(err)
	}
}

// A callerProcess makes calls outside tasks, each on a goroutine of its own.
type callerProcess struct {
	fleet   *Fleet
	link    *link
	limiter *throttle.Limiter
	cancels bool
	jobs    sync.WaitGroup
	finish  func()
}

func (f *Fleet) startCaller(cancels bool) *callerProcess {
	p := &callerProcess{fleet: f, link: f.newLink(), cancels: cancels}
	rdb := p.link.client()
	p.limiter = f.newLimiter(rdb, f.scenario.Limits, f.loggerOf(p.link))
	p.finish = func() {
		p.jobs.Wait()
		p.limiter.Close()
		rdb.Close()
	}
	return p
}

func (p *callerProcess) bring(job *Job) {
	p.fleet.arrive(job)
	p.jobs.Go(func() {
		if p.cancels && job.Number%3 == 0 {
			if permit, admitted := p.wait(job); admitted {
				permit.Cancel()
			}
		}
		for again := true; again; {
			permit, admitted := p.wait(job)
			if !admitted {
				return
			}
			err := p.fleet.makeCall(context.Background(), &Call{Job: job, Worker: -1, Member: permit.Key()}, p.link, &permit)
			permit.Done()
			permit.Cancel() // as a deferred one would; it must give nothing back
			again = errors.As(err, new(*throttle.LimitedError))
		}
	})
}

// wait asks again while Redis is away, and gives up when the scenario ends.
func (p *callerProcess) wait(job *Job) (_ throttle.Permit, admitted bool) {
	f := p.fleet
	var needs []throttle.Need
	for _, need := range job.Type.Needs {
		asked := throttle.Need{Limit: need.Limit, Key: need.keyOf(job).key, Cost: need.Cost, Urgent: job.Type.Urgent}
		if need.AnyOf {
			asked.Key, asked.AnyOf = "", f.scenario.Members
		}
		if need.PerTenant {
			asked.Tier = f.scenario.tierOf(need.Limit, job.Tenant)
		}
		needs = append(needs, asked)
	}
	for {
		permit, err := p.limiter.Wait(f.running, needs...)
		if err == nil {
			return permit, true
		}
		if !f.sleep(500 * time.Millisecond) {
			return permit, false
		}
		if !errors.Is(err, throttle.ErrUnavailable) {
			f.must(err)
		}
	}
}
