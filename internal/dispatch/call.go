package dispatch

import (
	"context"
	"errors"
	"fmt"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/outcome"
	"github.com/sluice/sluice/internal/queue/lanes"
)

// A task whose call must not be made twice is started with a note that the call has begun. Only a
// run that knows better takes the note away. So whatever cuts a run short, the next one finds it.

var errCutShort = fmt.Errorf("%w: its run was cut short, as when a worker dies, and the API may have carried out the call", outcome.ErrUnknown)

type pickupKey struct{}

// NewContext gives the context for the pickup's handler.
func NewContext(ctx context.Context, p *Pickup) context.Context {
	return context.WithValue(ctx, pickupKey{}, p)
}

// FromContext gives nil unless ctx is that of a handler which a dispatcher started.
func FromContext(ctx context.Context) *Pickup {
	p, _ := ctx.Value(pickupKey{}).(*Pickup)
	return p
}

// KeepAnswer stores the reply to a call that succeeded, if the task has a retention or a callback. It waits out an outage of
// Redis even past the task's lease, and the run that follows asynq's recovery then ends as done with no call.
func (p *Pickup) KeepAnswer(reply []byte) error {
	var answer lanes.Answer
	if p.task.keepsResult {
		answer.Result = reply
	}
	if p.task.callback != nil {
		answer.ForCallback = reply
	}
	if len(answer.Result)+len(answer.ForCallback) == 0 && !p.task.once {
		return nil
	}
	p.noteWriting()
	d := p.dispatcher
	return d.Retry(d.gone, func() error { return p.store().KeepAnswer(d.gone, p.task.ID, answer) })
}

// HasCallback tells whether a task that this worker runs may have a callback.
func (d *Dispatcher) HasCallback(queue, id string) bool {
	p := d.Find(queue, id)
	// A worker that does not know a task's type may yet record the answer of an earlier run.
	return p != nil && (p.task.callback != nil || p.task.Call == lanes.CallAnswered)
}

// Failed hears of the error that the handler is about to give asynq.
func (p *Pickup) Failed(err error) {
	if errors.Is(err, outcome.ErrUnknown) {
		return
	}
	p.mu.Lock()
	p.failed = true
	p.mu.Unlock()
	if !errors.Is(err, asynq.SkipRetry) { // the API may have carried out a call that fails for good
		p.forgetCall()
	}
}

// forgetCall gives up only as the worker stops, and the task then ends as unknown.
func (p *Pickup) forgetCall() {
	if d := p.dispatcher; p.task.once {
		p.noteWriting()
		_ = d.Retry(d.gone, func() error { return p.store().ForgetCall(d.gone, p.attempt, p.task.ID) })
	}
}

// settleCall comes once the pickup has ended unparked. It tells whether the task is sure to have failed, if it is not done.
func (p *Pickup) settleCall() (surelyFailed bool) {
	p.mu.Lock()
	ran, failed := p.running, p.failed
	p.mu.Unlock()
	if !ran { // as when its deadline had passed
		p.forgetCall()
	}
	return failed || !ran && p.task.Call == lanes.NoCall
}

func (p *Pickup) store() Store { return p.dispatcher.cfg.Queues[p.queue.name].Store }
