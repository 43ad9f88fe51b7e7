package embedded

import (
	"errors"
	"testing"

	"github.com/redis/go-redis/v9"
)

// churn creates and deletes more keys than the store keeps versions for.
func churn(t *testing.T, rdb *redis.Client) {
	t.Helper()
	script := redis.NewScript(`for i = 0, tonumber(ARGV[1]) do redis.call('SET', i, 1) redis.call('DEL', i) end return 1`)
	script.Load(t.Context(), rdb)
	if err := script.EvalSha(t.Context(), rdb, nil, mostVersions).Err(); err != nil {
		t.Fatal(err)
	}
}

func TestDeletedKeysAreForgottenUnlessWatched(t *testing.T) {
	store, err := Start()
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	options := store.Options()
	options.ReadTimeout = -1
	ctx, rdb := t.Context(), redis.NewClient(options)
	defer rdb.Close()

	churn(t, rdb)
	store.redis.Lock()
	usable, kept := store.keys.usable(), len(store.keys.versions)
	store.redis.Unlock()
	if !usable || kept > mostVersions {
		t.Errorf("miniredis keeps %d versions, want at most %d; they were found: %v", kept, mostVersions, usable)
	}

	err = rdb.Watch(ctx, func(tx *redis.Tx) error {
		churn(t, rdb)
		_, err := tx.TxPipelined(ctx, func(p redis.Pipeliner) error { return p.Ping(ctx).Err() })
		return err
	}, "1")
	if !errors.Is(err, redis.TxFailedErr) {
		t.Errorf("a transaction whose watched key changed gives %v, want it to fail", err)
	}
}
