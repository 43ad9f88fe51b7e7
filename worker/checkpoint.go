package worker

import (
	"context"
	"errors"
	"fmt"

	"github.com/sluice/sluice/internal/dispatch"
	"github.com/sluice/sluice/throttle"
)

// MaxCheckpointBytes is the most that [Checkpoint] stores for a task.
const MaxCheckpointBytes = 64 << 10

var errNoCheckpoints = errors.New("worker: checkpoints need the context of a task that worker.NewServer runs; Middleware keeps none")

// Checkpoint saves a task's progress, such as the cursor of its next page, in place of
// what it saved before. If the task is deferred or retried, or its worker dies, the next
// run gets data from [LastCheckpoint]. The checkpoint is deleted with its task.
//
// If other tasks wait for the slot, it saves data and then gives a [throttle.LimitedError] with no limit.
// Return that error: the task then waits at no cost in retries, and runs again. A run is asked this
// once at most, after a second, and only if it has called [LastCheckpoint] and has other data now.
//
// It fails if data is longer than [MaxCheckpointBytes], if this run no longer has
// the task, and under [Middleware]. It saves even if ctx has ended. While Redis is away it waits, until ctx ends.
func Checkpoint(ctx context.Context, data []byte) error {
	pickup := dispatch.FromContext(ctx)
	if pickup == nil {
		return errNoCheckpoints
	}
	if len(data) > MaxCheckpointBytes {
		return fmt.Errorf("worker: the checkpoint has %d bytes, and the most is %d", len(data), MaxCheckpointBytes)
	}
	switch err := pickup.SaveCheckpoint(ctx, data); {
	case errors.Is(err, dispatch.ErrGiveWay):
		return giveWayError{}
	case err != nil:
		return fmt.Errorf("worker: saving a checkpoint: %w", err)
	}
	return nil
}

// giveWayError is also a LimitedError, by which handlers tell a wait from a failure.
type giveWayError struct{}

func (giveWayError) Error() string { return "worker: " + dispatch.ErrGiveWay.Error() }

func (giveWayError) Unwrap() []error {
	return []error{dispatch.ErrGiveWay, &throttle.LimitedError{Refusal: throttle.Refusal{Reason: throttle.Reason(dispatch.ReasonSlot)}}}
}

// LastCheckpoint gives what the task last saved with [Checkpoint], in this run or an earlier one, or nil.
func LastCheckpoint(ctx context.Context) ([]byte, error) {
	pickup := dispatch.FromContext(ctx)
	if pickup == nil {
		return nil, errNoCheckpoints
	}
	data, err := pickup.LoadCheckpoint(ctx)
	if err != nil {
		return nil, fmt.Errorf("worker: reading a checkpoint: %w", err)
	}
	return data, nil
}
