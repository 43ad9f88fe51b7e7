package lanes

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/queue"
)

// A stock producer tells nobody of a task. But a blocking move of the pending list's last task
// onto the same end changes nothing, and ends for every worker as soon as the list has a task.

const (
	// BlockLength and blockSlack add up to how long a connection that has gone silent can hide a task.
	BlockLength, blockSlack = 4500 * time.Millisecond, 500 * time.Millisecond
	timerLife               = BlockLength + blockSlack
)

var (
	arrivalScript   = queue.NewScript(luaFiles, "gate", "arrival")
	dropTimerScript = queue.NewScript(luaFiles, "drop_timer")

	errDidNotBlock = errors.New("BLMOVE did not block")
)

// Watcher waits for one queue's pending tasks, on a connection of its own. It is not safe for concurrent use.
type Watcher struct {
	store  Store
	client *redis.Client
	hangUp func()
	// timer is a key whose TTL tells lua/arrival.lua how long the block has lasted.
	timer string
	// mayYetClaim means that a claim was sent, and no reply came.
	mayYetClaim bool
}

// Watch connects a watcher, and makes sure that Redis lets it block. The end of ctx ends any wait.
func (s Store) Watch(ctx context.Context) (*Watcher, error) {
	client, hangUp, err := connect(ctx, s.queue, BlockLength+blockSlack)
	if err != nil {
		return nil, err
	}
	w := &Watcher{store: s, client: client, hangUp: hangUp, timer: s.queue.Key("timer:" + rand.Text()[:10])}
	pipe := client.Pipeline()
	load := arrivalScript.Eval(ctx, pipe, s.queue.ScriptKeys())
	trial := w.block(ctx, pipe, 10*time.Millisecond)
	_, _ = pipe.Exec(ctx) // each command carries its own error
	if err := errors.Join(load.Err(), unlessNil(trial.Err())); err != nil {
		hangUp()
		return nil, err
	}
	return w, nil
}

func (w *Watcher) block(ctx context.Context, pipe redis.Pipeliner, length time.Duration) *redis.Cmd {
	pending := w.store.queue.AsynqKey("pending")
	return pipe.Do(ctx, "blmove", pending, pending, "right", "right", length.Seconds())
}

func unlessNil(err error) error {
	if errors.Is(err, redis.Nil) {
		return nil
	}
	return err
}

// Await waits until a task is pending, or for BlockLength, and then looks at the queue.
//
// With a claimEnd it also claims that task if the queue has no other work, which saves a round trip. The claim lapses
// as much later than claimEnd as the wait was long. After an error the watcher is of no more use.
func (w *Watcher) Await(ctx context.Context, claimEnd int64) (c Claim, arrived bool, err error) {
	pipe, began := w.client.Pipeline(), time.Now()
	var args queue.Args
	if claimEnd != 0 {
		pipe.Set(ctx, w.timer, "", timerLife)
		args = queue.Named("claimEnd", claimEnd, "timer", w.timer, "timerLife", timerLife.Milliseconds())
	}
	block := w.block(ctx, pipe, BlockLength)
	look := arrivalScript.EvalSha(ctx, pipe, w.store.queue.ScriptKeys(), args...)
	_, _ = pipe.Exec(ctx) // each command carries its own error
	reply, err := look.Slice()
	if err != nil {
		w.mayYetClaim = claimEnd != 0
		return Claim{}, false, err
	}
	c, arrived = w.store.readClaim(reply), block.Err() == nil
	switch {
	case arrived || len(c.Pending) > 0:
		return c, true, nil
	case !errors.Is(block.Err(), redis.Nil):
		return Claim{}, false, block.Err()
	case time.Since(began) < BlockLength/2:
		return Claim{}, false, errDidNotBlock
	}
	return c, false, nil
}

// Close hangs up. A proxy may keep the block going, so it also voids the claim that waits behind that.
func (w *Watcher) Close(ctx context.Context) {
	w.hangUp()
	if w.mayYetClaim {
		_ = w.store.queue.Run(ctx, dropTimerScript, queue.Named("timer", w.timer)).Err() // or else the claim lapses
	}
}
