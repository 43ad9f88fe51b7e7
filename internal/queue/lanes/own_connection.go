package lanes

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/sluice/sluice/internal/queue"
)

// connect gives a client with one connection to the queue's node, for calls that wait. It takes nothing from
// the pool of the user's client, and it hangs up when ctx ends, which go-redis would not do during a call.
// It follows no failover or moved slot, so make another after an error.
func connect(ctx context.Context, q *queue.Queue, readTimeout time.Duration) (client *redis.Client, hangUp func(), err error) {
	from, err := optionsOfNode(ctx, q)
	if err != nil {
		return nil, nil, err
	}
	const bufferSize = 4 << 10
	ctx, cancel := context.WithCancel(ctx)
	client = redis.NewClient(&redis.Options{
		Network: from.Network, Addr: from.Addr, DB: from.DB, Protocol: from.Protocol, TLSConfig: from.TLSConfig,
		Username: from.Username, Password: from.Password, AuthEmptyPassword: from.AuthEmptyPassword,
		CredentialsProvider: from.CredentialsProvider, CredentialsProviderContext: from.CredentialsProviderContext,
		StreamingCredentialsProvider: from.StreamingCredentialsProvider,
		ClientName:                   from.ClientName, OnConnect: from.OnConnect, DisableIdentity: true,

		DialTimeout: from.DialTimeout, DialerRetries: 1, MaxRetries: -1, ReadTimeout: readTimeout,
		PoolSize: 2, PipelinePoolSize: -1, ReadBufferSize: bufferSize, WriteBufferSize: bufferSize,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
		// The user's dialer knows of TLS, tunnels and Sentinel's current master.
		Dialer: func(dialing context.Context, network, addr string) (net.Conn, error) {
			conn, err := from.Dialer(dialing, network, addr)
			if err == nil {
				context.AfterFunc(ctx, func() { _ = conn.Close() })
			}
			return conn, err
		},
	})
	return client, func() {
		_ = client.Close()
		cancel()
	}, nil
}

func optionsOfNode(ctx context.Context, q *queue.Queue) (*redis.Options, error) {
	switch rdb := q.Redis().(type) {
	case interface{ Options() *redis.Options }:
		return rdb.Options(), nil
	case interface {
		MasterForKey(context.Context, string) (*redis.Client, error)
	}:
		node, err := rdb.MasterForKey(ctx, q.AsynqKey("pending"))
		if err != nil {
			return nil, err
		}
		return node.Options(), nil
	default:
		return nil, fmt.Errorf("a %T does not say how it connects", rdb)
	}
}
