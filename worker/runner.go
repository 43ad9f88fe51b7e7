package worker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/dispatch"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/limit/follow"
	"github.com/sluice/sluice/internal/limit/ledger"
	"github.com/sluice/sluice/internal/telemetry"
	"github.com/sluice/sluice/throttle"
)

var errPanicked = errors.New("the handler panicked")

// runner runs admitted tasks, for a [Server] and for [Middleware] alike.
type runner struct {
	limiter         *admit.Limiter
	telemetry       *telemetry.Tasks
	pushbackTimeout time.Duration
	// hasErrorHandler means that the server's owner is told of each failure.
	hasErrorHandler bool
}

func newRunner(cfg Config) (*runner, error) {
	tasks, err := telemetry.NewTasks(cfg.TracerProvider, cfg.MeterProvider, cfg.Propagator)
	if err != nil {
		return nil, fmt.Errorf("worker: %w", err)
	}
	return &runner{limiter: admit.Of(cfg.Limiter), telemetry: tasks, pushbackTimeout: cfg.PushbackTimeout}, nil
}

// run is one run of a task's handler.
type run struct {
	task      *asynq.Task
	handler   asynq.Handler
	admission *admit.Admission // started; nil for a task with no limits
	waited    time.Duration
	waitedFor string // a limit
	history   follow.History
	// deferTask has the task run again later. It tells false if the API has pushed it back for too long.
	deferTask func(context.Context, dispatch.Deferral) bool
	// giveWay parks the task if the error says that it gave up its slot at a checkpoint. Middleware has none.
	giveWay func(context.Context, error) bool
	snooze  func(context.Context, time.Duration)
}

// run gives the handler's error, and whether the task was deferred for it.
func (rn *runner) run(ctx context.Context, r run) (deferred bool, err error) {
	queue, _ := asynq.GetQueueName(ctx)
	id, _ := asynq.GetTaskID(ctx)
	ctx, span := rn.telemetry.Process(ctx, telemetry.Task{
		Queue: queue, Type: r.task.Type(), ID: id, Headers: r.task.Headers(), Waited: r.waited, Limit: r.waitedFor,
	})
	var why dispatch.Deferral
	err = errPanicked // until the handler returns
	defer func() {
		if deferred {
			span.EndDeferred(why.Refusal.Limit)
		} else {
			span.End(err)
		}
	}()
	err = r.callHandler(admit.WithLimiter(ctx, rn.limiter))
	// Failures are counted where timeouts and panics are seen too.
	if err == nil && ctx.Err() == nil {
		rn.countOutcome(ctx, r.task, nil)
	}
	if snoozed, found := errors.AsType[*snoozeError](err); found {
		r.snooze(ctx, snoozed.wait)
		return true, err
	}
	if err != nil && r.giveWay != nil && r.giveWay(ctx, err) {
		return true, err
	}
	if err == nil || r.admission == nil {
		return false, err
	}
	if why = rn.deferralFor(err, r.admission); !why.Refusal.Refused() {
		return false, err
	}
	if overflow := rn.limiter.Overflow(r.admission, why.Refusal.KeyName()); overflow != nil && !why.PushedBack {
		return false, fmt.Errorf("%w, so no rerun can finish: save its progress with worker.Checkpoint, "+
			"split it into smaller tasks, or raise the Transport's MaxWait (%w)", overflow, asynq.SkipRetry)
	}
	if refusal, atPool := r.admission.AtPool(why.Refusal); atPool {
		if why.Alone { // the wait is the task's own, at any member
			refusal.RetryAfter = why.Refusal.RetryAfter
		}
		why.Refusal = refusal
	}
	if !r.deferTask(ctx, why) {
		return false, fmt.Errorf("still refused after %s: %w (%w)", rn.pushbackTimeout, err, asynq.SkipRetry)
	}
	return true, err
}

func (r run) callHandler(ctx context.Context) error {
	if r.admission == nil {
		return followReplies(ctx, r.handler, r.task)
	}
	defer r.admission.Done()
	retried, _ := asynq.GetRetryCount(ctx)
	r.history.Failed = retried > 0
	r.admission.Task().SetHistory(r.history)
	ctx = admit.NewContext(ctx, r.admission)
	err := followReplies(noticingRequests(ctx, r.admission), r.handler, r.task)
	if errors.As(err, new(*snoozeError)) {
		r.admission.Cancel()
	} else {
		noteHealth(ctx, r.admission, err)
	}
	return err
}

// noteHealth tells the breaker what a handler's result shows of the API, unless its calls have spoken for themselves.
func noteHealth(ctx context.Context, admission *admit.Admission, err error) {
	if refusal, _ := admission.Task().Deferral(); refusal.Refused() || admission.Task().HealthReported() {
		return
	}
	if err == nil {
		admission.Made(ctx).ReportHealth(ctx, ledger.Answered, ledger.Words{})
		return
	}
	failure, found := errors.AsType[*url.Error](err)
	if !found || errors.Is(err, throttle.ErrUnavailable) {
		return
	}
	// A url.Error may also be about a bad URL, and then no call was made.
	if cause := failure.Err; errors.As(cause, new(net.Error)) || errors.Is(cause, io.EOF) || errors.Is(cause, io.ErrUnexpectedEOF) {
		admission.Made(ctx).ReportNoReply(ctx, nil, failure, nil)
	}
}

// shortestOwnWait keeps a handler that names no wait from spinning.
const shortestOwnWait = time.Second

// A task that waits longer than longestGuessedWait was refused by a long window, where an allowance is no place to guess.
const longestGuessedWait = time.Minute

// deferralFor tells why a task whose handler failed should wait instead. It gives no refusal if the failure is a real one.
func (rn *runner) deferralFor(err error, admission *admit.Admission) (why dispatch.Deferral) {
	if errors.Is(err, asynq.SkipRetry) || errors.Is(err, asynq.RevokeTask) { // the handler's explicit choice
		return why
	}
	why.Refusal, why.PushedBack = admission.Task().Deferral()
	why.Alone = why.Refusal.Strike == limit.TaskAtFault
	requests := admission.Requests(why.Refusal.KeyName())
	why.Allowance = requests.Shortfall
	if why.Refusal.Reason == limit.ReasonRate && why.Refusal.RetryAfter <= longestGuessedWait {
		why.Tried = requests.Tried
	}

	// An error about another key than the noted one comes from the handler's own use of the limiter, or is of its own making.
	limited, found := errors.AsType[*throttle.LimitedError](err)
	if found && (limited.Limit != why.Refusal.Limit || limited.Key != why.Refusal.Key || limited.Reason == "") && rn.limiter.Declares(limited.Limit) {
		why.Refusal = limit.Refusal{Limit: limited.Limit, Key: limited.Key, Reason: limit.Reason(limited.Reason), RetryAfter: limited.RetryAfter}
		why.Allowance, why.Tried = 0, 0
		if cost, lately := rn.limiter.LatelyRefused(limited.Limit, limited.Key); lately && limited.Reason != "" {
			why.Allowance = cost
		} else {
			why.Alone, why.Refusal.Reason, why.Refusal.RetryAfter = true, limit.ReasonPushback, max(limited.RetryAfter, shortestOwnWait)
		}
		why.PushedBack = why.PushedBack || why.Refusal.Reason == limit.ReasonPushback
	}
	if !rn.limiter.Declares(why.Refusal.Limit) { // nothing would tell when that limit has room
		return dispatch.Deferral{}
	}
	if rn.limiter.Observes(why.Refusal.Limit) { // the key will not hold it, so it has to wait by itself
		why.Alone, why.Allowance, why.Tried = true, 0, 0
	}
	return why
}

func neverAdmitted(err error) error { return fmt.Errorf("%w (%w)", err, asynq.SkipRetry) }
