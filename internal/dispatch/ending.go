package dispatch

import (
	"errors"
	"fmt"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/outcome"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/lanes"
)

// A task that can never run goes from where it waits to the archive, in the commit of the round that
// claimed it. It takes no slot, token or retry. asynq never sees it, so the dispatcher reports its end.

// EndedTask is a task that was archived without running, or merged into a newer one.
type EndedTask struct {
	// Message has at least the task's queue.
	Message queue.Message
	// Err is the archived error. It wraps [asynq.SkipRetry], unless it is [outcome.ErrMerged].
	Err error
}

// finalError is an [asynq.SkipRetry] that does not say so, which would only confuse the reader of an unknown outcome.
type finalError struct{ error }

func (e finalError) Unwrap() []error { return []error{e.error, asynq.SkipRetry} }

// end has the round's commit archive the task for a reason.
func (c *candidate) end(reason error) {
	c.fate = ends
	switch {
	case errors.Is(reason, outcome.ErrUnknown):
		c.err = finalError{reason}
	case c.Call != lanes.NoCall: // no reason may hide that an earlier run's call was perhaps carried out
		c.err = finalError{fmt.Errorf("%w: %w", outcome.ErrUnknown, reason)}
	case errors.Is(reason, outcome.ErrExpired):
		c.err = finalError{reason}
	default:
		c.err = fmt.Errorf("%w (%w)", reason, asynq.SkipRetry)
	}
}

func (d *decision) end(c *candidate) {
	if d.stopping {
		d.move(c, lanes.Move{Action: lanes.Leave})
		return
	}
	m := lanes.Move{Action: lanes.End, Reason: c.err.Error()}
	if len(c.needs) > 0 || c.from.IsZero() {
		m.Lane = c.lane()
	}
	d.move(c, m)
}

// reportEnded works in the background, since the user's code that hears of the tasks may be slow.
func (d *Dispatcher) reportEnded(queueName string, moved []*candidate, results []lanes.Result) {
	var tasks []EndedTask
	for i, c := range moved {
		if results[i].Merged {
			tasks = append(tasks, EndedTask{Message: queue.Message{Queue: queueName, Type: c.taskType}, Err: outcome.ErrMerged})
		} else if results[i].Outcome == lanes.Ended {
			message, _ := queue.DecodeMessage([]byte(c.Message)) // an error here is why it ended
			message.ID, message.Queue = c.ID, queueName
			tasks = append(tasks, EndedTask{Message: message, Err: c.err})
		}
	}
	if tasks == nil {
		return
	}
	d.goroutines.Go(func() {
		if d.reporters.Acquire(d.gone, 1) == nil {
			defer d.reporters.Release(1)
			d.cfg.Ended(tasks)
		}
	})
}
