package worker_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

var errFromSDK = errors.New("the SDK failed")

// endings are the ways in which a handler's run can end, other than by simply succeeding.
var endings = []func(context.Context) error{
	func(context.Context) error { return errFromSDK },
	func(context.Context) error { return fmt.Errorf("%w: %w", errFromSDK, asynq.SkipRetry) },
	func(context.Context) error { panic(errFromSDK) },
	func(context.Context) error { return ownLimitedError("api", "") },
	func(context.Context) error { return ownLimitedError("api", throttle.ReasonRate) },
	func(context.Context) error { return ownLimitedError("quota", throttle.ReasonConcurrency) },
	func(context.Context) error { return ownLimitedError("undeclared", throttle.ReasonRate) },
	func(context.Context) error { return &throttle.LimitedError{} },
	briefPushback,
	func(ctx context.Context) error { _ = briefPushback(ctx); return errFromSDK },
	func(ctx context.Context) error { _ = briefPushback(ctx); return nil },
	func(ctx context.Context) error { panic(briefPushback(ctx)) },
}

func briefPushback(ctx context.Context) error { return worker.Pushback(ctx, "api", 5*time.Millisecond) }

func ownLimitedError(limit string, reason throttle.Reason) error {
	return fmt.Errorf("wrapped: %w", &throttle.LimitedError{Refusal: throttle.Refusal{Limit: limit, Key: "a", Reason: reason, RetryAfter: time.Millisecond}})
}

func TestATaskIsAcknowledgedOnlyIfItsHandlerReturnedNil(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*fleet){
		"Server":     func(f *fleet) { f.start() },
		"Middleware": func(f *fleet) { f.startStock(worker.Adapt(f.asynq)) },
	} {
		for seed := range uint64(2) {
			runSimulated(t, fmt.Sprint(name, " ", seed), func(t *testing.T) {
				const count, per = 12, 100 * time.Millisecond
				f := newSimulatedFleet(t, every(count, per))
				f.limits["quota"] = every(100_000_000, time.Hour)
				f.rules["call"] = append(f.rules["call"], worker.Rule{Limit: "quota"})
				f.asynq.RetryDelayFunc = func(int, error, *asynq.Task) time.Duration { return 0 }
				f.asynq.DelayedTaskCheckInterval, f.asynq.TaskCheckInterval = 50*time.Millisecond, 50*time.Millisecond
				f.asynq.LogLevel = asynq.FatalLevel
				auditor := f.limiter()
				f.loseLimiterReplies(seed)
				tasks := enqueuePlans(f, seed)
				start(f)
				start(f)
				f.until("every task has ended", func() bool {
					q := f.queue()
					return q.Pending+q.Active+q.Scheduled+q.Retry == 0 && q.Completed+q.Archived == len(tasks)
				})
				var spent int64
				for id, task := range tasks {
					spent += task.check(f, id)
				}
				f.neverOver(count, per)
				if used := f.used(auditor, "quota", ""); used < spent {
					t.Errorf("Redis counts %d, and handlers spent %d", used, spent)
				}
			})
		}
	}
}

// plannedTask has its first runs end as planned, and any later one succeed.
type plannedTask struct {
	mu              sync.Mutex
	random          *rand.Rand
	plan            []func(context.Context) error
	runs, successes int
	lastSucceeded   bool
	spent           int64 // under the limit "quota"
}

func enqueuePlans(f *fleet, seed uint64) map[string]*plannedTask {
	random, tasks := rand.New(rand.NewPCG(seed, 1)), map[string]*plannedTask{}
	for i := range 3 * len(endings) {
		id := strconv.Itoa(i)
		task := &plannedTask{random: rand.New(rand.NewPCG(seed, random.Uint64()))}
		task.plan = append(task.plan, endings[i%len(endings)])
		if random.IntN(3) == 0 {
			task.plan = append(task.plan, endings[random.IntN(len(endings))])
		}
		tasks[id] = task
		f.enqueue(1, "call", []string{"a", "b"}[random.IntN(2)], asynq.TaskID(id), asynq.MaxRetry(i/len(endings)), asynq.Retention(time.Hour))
	}
	transport := &throttle.Transport{
		Limiter: f.limiter(), Base: acceptingAPI{},
		Needs: func(*http.Request) ([]throttle.Need, error) { return []throttle.Need{{Limit: "quota"}}, nil },
	}
	f.handle = func(ctx context.Context, _ *asynq.Task) error {
		id, _ := asynq.GetTaskID(ctx)
		return tasks[id].run(ctx, transport)
	}
	return tasks
}

func (p *plannedTask) run(ctx context.Context, transport http.RoundTripper) (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.runs++
	p.lastSucceeded = false
	// A request that the limiter could not admit is a cause that the ending hides.
	answered := make([]bool, p.random.IntN(4))
	var requests sync.WaitGroup
	for i := range answered {
		requests.Go(func() {
			if resp, err := transport.RoundTrip(new(http.Request).WithContext(ctx)); err == nil {
				answered[i] = resp.Body.Close() == nil
			}
		})
	}
	requests.Wait()
	p.spent += max(1, int64(len(slices.DeleteFunc(answered, func(ok bool) bool { return !ok }))))
	if p.runs <= len(p.plan) {
		err = p.plan[p.runs-1](ctx)
	}
	if p.lastSucceeded = err == nil; p.lastSucceeded {
		p.successes++
	}
	return err
}

// check holds the task's final state against its runs, and gives what they spent.
func (p *plannedTask) check(f *fleet, id string) (spent int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	info, err := f.inspector.GetTaskInfo("default", id)
	f.check(err)
	if completed := info.State == asynq.TaskStateCompleted; completed != p.lastSucceeded || p.successes > 1 || p.runs == 0 {
		f.t.Errorf("task %s is %s after %d runs, of which %d returned nil", id, info.State, p.runs, p.successes)
	}
	return p.spent
}

type acceptingAPI struct{}

func (acceptingAPI) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}

// loseLimiterReplies affects the limiters and servers that are made from now on.
func (f *fleet) loseLimiterReplies(seed uint64) {
	f.workerRedis = f.hookedRedis(&bucketReplyLoser{random: rand.New(rand.NewPCG(seed, 2))})
}

// bucketReplyLoser loses some of the replies about buckets. It sends most of those calls again, as go-redis does.
type bucketReplyLoser struct {
	mu     sync.Mutex
	random *rand.Rand
}

func (*bucketReplyLoser) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (*bucketReplyLoser) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (h *bucketReplyLoser) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	namesNoBucket := func(cmd redis.Cmder) bool { return !strings.Contains(fmt.Sprint(cmd.Args()...), "sluice:v1:b:{") }
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if err := next(ctx, cmds); err != nil || slices.ContainsFunc(cmds, namesNoBucket) {
			return err
		}
		h.mu.Lock()
		roll := h.random.IntN(20)
		h.mu.Unlock()
		switch {
		case roll == 0:
			for _, cmd := range cmds {
				cmd.SetErr(io.ErrUnexpectedEOF)
			}
			return io.ErrUnexpectedEOF
		case roll < 4:
			return next(ctx, cmds)
		}
		return nil
	}
}
