package lanes

import (
	"context"
	"fmt"

	"github.com/sluice/sluice/internal/queue"
)

var othersWaitScript = queue.NewScript(luaFiles, "others_wait")

// OthersWait tells whether tasks outside a lane wait at one of the slot gates or, with anyDue, are pending or at a gate that is due.
func (s Store) OthersWait(ctx context.Context, now int64, lane queue.Lane, slotGates []queue.Gate, anyDue bool) (bool, error) {
	reply, err := s.queue.Ask(ctx, othersWaitScript, queue.Named("now", now, "lane", lane, "slotGates", slotGates, "anyDue", anyDue))
	if err != nil {
		return false, fmt.Errorf("queue %q: %w", s.queue.Name, err)
	}
	return reply.Has("found"), nil
}
