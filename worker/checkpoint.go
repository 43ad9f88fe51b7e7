package worker

import (
	"context"
	"errors"
	"fmt"

	"github.com/sluice/sluice/internal/dispatch"
)

// MaxCheckpointBytes is the most that [Checkpoint] stores for a task.
const MaxCheckpointBytes = 64 << 10

var errNoCheckpoints = errors.New("worker: checkpoints need the context of a task that worker.NewServer runs; Middleware keeps none")

// Checkpoint saves a task's progress, such as the cursor of its next page, in place of
// what it saved before. If the task is deferred or retried, or its worker dies, the next
// run gets data from [LastCheckpoint]. The checkpoint is deleted with its task.
//
// It fails if data is longer than [MaxCheckpointBytes], if this run no longer has
// the task, and under [Middleware]. While Redis is away it waits, until ctx ends.
func Checkpoint(ctx context.Context, data []byte) error {
	pickup := dispatch.FromContext(ctx)
	if pickup == nil {
		return errNoCheckpoints
	}
	if len(data) > MaxCheckpointBytes {
		return fmt.Errorf("worker: the checkpoint has %d bytes, and the most is %d", len(data), MaxCheckpointBytes)
	}
	if err := pickup.SaveCheckpoint(ctx, data); err != nil {
		return fmt.Errorf("worker: saving a checkpoint: %w", err)
	}
	return nil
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
