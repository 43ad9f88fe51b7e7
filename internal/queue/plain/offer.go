package plain

import (
	"context"
	"embed"
	"time"

	"github.com/sluice/sluice/internal/queue"
)

//go:embed lua/*.lua
var luaFiles embed.FS

var offerScript = queue.NewScript(luaFiles, "offer")

// Offer lets the queue's plain workers have the next tasks whose type Sluice's workers do not know.
// Call it several times a second while the queue has a plain worker. now is on the shared clock.
func Offer(ctx context.Context, q *queue.Queue, now time.Time) error {
	// claimLife outlasts an idle plain worker's pause. After it, a task that is still pending is parked again.
	const mostTypes, claimLife = 32, 5 * time.Second
	gates, err := q.Redis().SRandMemberN(ctx, q.Key("side:"+queue.TypeGate("").Main().String()), mostTypes).Result()
	if err != nil || len(gates) == 0 {
		return err
	}
	args := queue.Named("now", now.UnixMicro(), "claimEnd", now.Add(claimLife).UnixMicro(), "pendingSince", time.Now().UnixNano())
	for _, name := range gates {
		gate := queue.ParseGate(name)
		args = args.Item("types", "gate", gate, "lane", queue.UnknownLane(gate.Name))
	}
	return q.Run(ctx, offerScript, args).Err()
}
