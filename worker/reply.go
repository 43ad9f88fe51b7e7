package worker

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/limit/follow"
	"github.com/sluice/sluice/throttle"
)

// followReplies runs a handler, and makes its error do what the API's replies asked for.
func followReplies(ctx context.Context, handler asynq.Handler, task *asynq.Task) error {
	queue, _ := asynq.GetQueueName(ctx)
	id, _ := asynq.GetTaskID(ctx)
	ctx, replies := follow.WithReplyLog(ctx, queue, id)
	err := handler.ProcessTask(ctx, task)
	latest, looksDone := replies.Latest()
	if err == nil && looksDone {
		err = replyErrorOf(latest)
	}
	if err == nil || errors.Is(err, asynq.SkipRetry) || errors.Is(err, asynq.RevokeTask) || errors.As(err, new(*snoozeError)) {
		return err
	}
	if trouble := admit.FromContext(ctx).Task(); trouble != nil {
		if deferral, _ := trouble.Deferral(); deferral.Refused() || replies.HoldIfDenied(ctx, trouble).Refused() {
			return err
		}
		if r := replies.WaitAlone(trouble, err); r.Refused() {
			// A LimitedError with no reason is how a handler has its task wait alone.
			return &aloneError{err, &throttle.LimitedError{Refusal: throttle.Refusal{Limit: r.Limit, Key: r.Key, RetryAfter: r.RetryAfter}}}
		}
	}
	if latest.Explicit && latest.Action == throttle.ActionFail && !errors.As(err, new(*throttle.LimitedError)) {
		return finalError{withMessage(err, latest)}
	}
	if notBefore := replies.NotBefore(); time.Now().Before(notBefore) {
		return &delayedError{err, notBefore}
	}
	return err
}

// replyErrorOf gives nil unless the outcome is a deferral or an explicit failure.
func replyErrorOf(outcome follow.Outcome) error {
	if outcome.Refusal.Refused() || !outcome.Explicit {
		return errorOf(outcome.Refusal)
	}
	err := &throttle.ReplyError{Status: outcome.Words.Status, Message: outcome.Words.Message, Then: outcome.Action}
	if outcome.Action == throttle.ActionFail {
		return finalError{err}
	}
	return err
}

// withMessage adds the API's words to an error that leaves them out.
func withMessage(err error, outcome follow.Outcome) error {
	if strings.Contains(err.Error(), strings.TrimSuffix(outcome.Words.Message, "…")) {
		return err
	}
	return fmt.Errorf("%w (%w)", err, replyErrorOf(outcome))
}

// finalError has asynq archive its task. Wrapping asynq.SkipRetry would add that error's text.
type finalError struct{ error }

func (e finalError) Unwrap() []error { return []error{e.error, asynq.SkipRetry} }

// aloneError keeps the handler's text, and puts wait ahead of any LimitedError in its error.
type aloneError struct {
	error
	wait *throttle.LimitedError
}

func (e *aloneError) Unwrap() []error { return []error{e.wait, e.error} }

// delayedError is a failure whose retry the API asked to put off.
type delayedError struct {
	error
	notBefore time.Time
}

func (e *delayedError) Unwrap() error { return e.error }

// followingRetryAfter gives a retry the delay that the API asked for, and leaves the rest to own, which may be nil.
func followingRetryAfter(own asynq.RetryDelayFunc) asynq.RetryDelayFunc {
	if own == nil {
		own = asynq.DefaultRetryDelayFunc
	}
	return func(retried int, err error, task *asynq.Task) time.Duration {
		if delayed, ok := errors.AsType[*delayedError](err); ok {
			// asynq rounds the time of a retry down to a whole second.
			return max(time.Until(delayed.notBefore), 0) + time.Second
		}
		return own(retried, err, task)
	}
}
