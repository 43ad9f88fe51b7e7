package lanes

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"os"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/queue"
)

// Work can come to a queue without passing its pending list: a batch goes straight to its lanes, and
// a running task can be deferred. The scripts then ring the queue's bell, which is a pub/sub channel.

var echoScript = queue.NewScript(luaFiles, "echo")

// Listen tells of each queue whose bell rings, from when it calls listening until ctx ends or the connection is of no more use.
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
	echo := queues[0].Key("echo:" + rand.Text()[:10])
	channels := append(slices.Collect(maps.Keys(byChannel)), echo)
	subscription := client.Subscribe(ctx, channels...)
	defer func() { _ = subscription.Close() }()
	for patience := BlockLength; ; {
		received, err := subscription.ReceiveTimeout(ctx, patience)
		if errors.Is(err, os.ErrDeadlineExceeded) && patience == BlockLength {
			// A link that is cut says nothing, and a master that has been replaced may still answer a ping.
			// A message by way of the user's client, which follows a failover, shows both.
			patience, err = blockSlack, queues[0].Run(ctx, echoScript, queue.Named("channel", echo)).Err()
		} else {
			patience = BlockLength
		}
		if err != nil {
			return err
		}
		switch received := received.(type) {
		case *redis.Subscription:
			if received.Count == len(channels) {
				listening()
			}
		case *redis.Message:
			if received.Channel != echo {
				rung(byChannel[received.Channel])
			}
		}
	}
}
