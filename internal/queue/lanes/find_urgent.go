package lanes

import (
	"context"
	"fmt"

	"github.com/sluice/sluice/internal/queue"
)

var findUrgentScript = queue.NewScript(luaFiles, "gate", "find_urgent")

// Found is the pending tasks that may be urgent, oldest first.
type Found struct {
	Tasks []Task
	// More means that part of the list has yet to be looked at.
	More bool
	View View
}

// FindUrgent claims new pending tasks whose types start with one of some texts.
func (s Store) FindUrgent(ctx context.Context, now, claimEnd int64, types []string) (Found, error) {
	args := queue.Named("now", now, "claimEnd", claimEnd)
	for _, prefix := range types {
		args = args.Item("types", "prefix", prefix)
	}
	reply, err := s.queue.Ask(ctx, findUrgentScript, args)
	if err != nil {
		return Found{}, fmt.Errorf("queue %q: %w", s.queue.Name, err)
	}
	return Found{View: readView(reply.Record("view")), More: reply.Has("more"), Tasks: queue.Records(reply, "tasks", readTask)}, nil
}
