package follow

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/counter"
	"github.com/sluice/sluice/internal/limit/hint"
)

// ReplyLog keeps what the replies to one run of a task mean for it, since an SDK may hide that
// in an error of its own. A task has one even if it has no limits. It is safe for concurrent use.
type ReplyLog struct {
	queue, taskID string

	mu sync.Mutex
	// latest has no action until a call has been made.
	latest     Outcome
	latestResp *http.Response
	latestKey  *counter.Key
	denial     *denial // of the latest reply, until it has been reported
	// looksDone means that a user's rule fails the latest reply, which the handler was handed as a success.
	looksDone bool
	notBefore time.Time
	// held is the refusal of a request whose route has no room.
	held      limit.Refusal
	heldUntil time.Time
	sawNoRoom bool
}

type replyLogKey struct{}

// WithReplyLog gives the context for a task's handler, and the log that its replies go to.
func WithReplyLog(ctx context.Context, queue, taskID string) (context.Context, *ReplyLog) {
	log := &ReplyLog{queue: queue, taskID: taskID}
	return context.WithValue(ctx, replyLogKey{}, log), log
}

// replyLogOf gives nil outside a task. A nil log notes nothing.
func replyLogOf(ctx context.Context) *ReplyLog {
	log, _ := ctx.Value(replyLogKey{}).(*ReplyLog)
	return log
}

func (r *ReplyLog) update(change func()) {
	if r != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		change()
	}
}

func (r *ReplyLog) note(resp *http.Response, k *counter.Key, outcome Outcome, denied *denial, looksDone bool) {
	r.update(func() {
		r.latest, r.latestResp, r.latestKey, r.denial = outcome, resp, k, denied
		r.looksDone = looksDone && outcome.Explicit && outcome.Action != hint.Wait
		if end := time.Now().Add(outcome.RetryAfter); outcome.RetryAfter > 0 && end.After(r.notBefore) {
			r.notBefore = end
		}
	})
}

// isLatest tells whether this reply has just been noted for the same key.
func (r *ReplyLog) isLatest(resp *http.Response, k *counter.Key) (is bool) {
	r.update(func() { is = r.latestResp == resp && r.latestKey == k })
	return is
}

func (r *ReplyLog) noteHeld(refusal limit.Refusal) {
	r.update(func() {
		if end := time.Now().Add(refusal.RetryAfter); end.After(r.heldUntil) {
			r.held, r.heldUntil = refusal, end
		}
		if r.heldUntil.After(r.notBefore) {
			r.notBefore = r.heldUntil
		}
	})
}

func (r *ReplyLog) noteSawNoRoom() { r.update(func() { r.sawNoRoom = true }) }

// Latest gives the outcome of the task's latest call, and whether that is a failure which its handler took for a success.
func (r *ReplyLog) Latest() (outcome Outcome, looksDone bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.latest, r.looksDone
}

// NotBefore gives the time before which the API asked not to be tried again. It is zero if it did not.
func (r *ReplyLog) NotBefore() time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.notBefore
}

// WaitAlone gives the refusal that a task whose handler failed with cause should wait for
// by itself, while the rest of its key goes on. It gives none if the failure is a real one.
func (r *ReplyLog) WaitAlone(task *Task, cause error) limit.Refusal {
	byClient := task.clientRefusal()
	r.mu.Lock()
	defer r.mu.Unlock()
	if held := r.held; held.Refused() {
		held.RetryAfter = max(time.Until(r.heldUntil), 0)
		return held
	}
	if !byClient.Refused() {
		return limit.Refusal{}
	}
	// The client's refusal passes through nothing of ours, so it has to be inferred.
	if r.latest.Action == "" || r.latest.Action == hint.Done && r.sawNoRoom || strings.Contains(cause.Error(), "rate limit") {
		return byClient
	}
	return limit.Refusal{}
}
