package lanes

import (
	"context"
	"fmt"

	"github.com/sluice/sluice/internal/queue"
)

var checkpointScript = queue.NewScript(luaFiles, "attempt", "checkpoint")

// SaveCheckpoint stores data with a task. It tells false, and stores nothing, if the
// attempt no longer has the task. It is safe to call again after an error.
func (s Store) SaveCheckpoint(ctx context.Context, attempt, id string, data []byte) (held bool, err error) {
	_, held, err = s.checkpoint(ctx, queue.Named("id", id, "attempt", attempt, "data", string(data)))
	return held, err
}

// LoadCheckpoint gives what was last saved with a task, if the attempt still has that task.
func (s Store) LoadCheckpoint(ctx context.Context, attempt, id string) (data []byte, held bool, err error) {
	return s.checkpoint(ctx, queue.Named("id", id, "attempt", attempt))
}

func (s Store) checkpoint(ctx context.Context, args queue.Args) (data []byte, held bool, err error) {
	reply, err := s.queue.Ask(ctx, checkpointScript, args)
	if err != nil {
		return nil, false, fmt.Errorf("queue %q: %w", s.queue.Name, err)
	}
	if text := reply.Text("data"); text != "" {
		data = []byte(text)
	}
	return data, reply.Has("held"), nil
}
