package supported

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/keys"
)

// ErrReadOnly reports a replica. That does not refuse a start, since a failover can make it the master.
var ErrReadOnly = errors.New("the Redis server is a read-only replica: connect to its master")

// Writable tells why a server cannot take writes at present, if it cannot. It changes nothing, and one that is full passes.
func Writable(ctx context.Context, rdb redis.UniversalClient, space keys.Space) error {
	err := rdb.Del(ctx, space.Global("absent")).Err()
	if redis.IsReadOnlyError(err) {
		return ErrReadOnly
	}
	return err
}
