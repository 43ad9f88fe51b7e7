package lanes

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/queue"
)

// Work can come to a queue without passing its pending list: a batch goes straight to its lanes, and
// a running task can be deferred. The scripts then ring the queue's bell, which is a pub/sub channel.

// Listen tells of each queue whose bell rings, from when it calls listening until ctx ends or the connection breaks.
func Listen(ctx context.Context, queues []*queue.Queue, listening func(), rung func(queue string)) error {
	client, hangUp, err := connect(ctx, queues[0], BlockLength) // a cluster passes messages on to every node
	if err != nil {
		return err
	}
	defer hangUp()
	byChannel := map[string]string{}
	for _, q := range queues {
		byChannel[q.Key("bell")] = q.Name
	}
	subscription := client.Subscribe(ctx, slices.Collect(maps.Keys(byChannel))...)
	defer func() { _ = subscription.Close() }()
	for patience := BlockLength; ; {
		received, err := subscription.ReceiveTimeout(ctx, patience)
		if errors.Is(err, os.ErrDeadlineExceeded) && patience == BlockLength {
			// A link that is cut says nothing, so only a missing pong shows it.
			patience, err = blockSlack, subscription.Ping(ctx)
		} else {
			patience = BlockLength
		}
		if err != nil {
			return err
		}
		switch received := received.(type) {
		case *redis.Subscription:
			if received.Count == len(byChannel) {
				listening()
			}
		case *redis.Message:
			rung(byChannel[received.Channel])
		}
	}
}
