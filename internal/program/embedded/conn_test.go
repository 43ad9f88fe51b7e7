package embedded

import (
	"errors"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
)

// inSimulatedTime fails a test that deadlocks or leaves a goroutine behind, and does so at once.
func inSimulatedTime(t *testing.T, test func(*testing.T, *Store, *redis.Client)) {
	synctest.Test(t, func(t *testing.T) {
		store, err := Start()
		if err != nil {
			t.Fatal(err)
		}
		defer store.Close()
		rdb := redis.NewClient(store.Options())
		defer rdb.Close()
		test(t, store, rdb)
	})
}

func TestTheStoreRunsInSimulatedTimeWithNoListener(t *testing.T) {
	inSimulatedTime(t, func(t *testing.T, store *Store, rdb *redis.Client) {
		if address := store.redis.Server().Addr(); address != nil {
			t.Errorf("the store listens on %s", address)
		}
		if err := rdb.Set(t.Context(), "key", 1, time.Minute).Err(); err != nil {
			t.Fatal(err)
		}
		for _, want := range []int64{1, 0} {
			time.Sleep(45 * time.Second)
			if got, err := rdb.Exists(t.Context(), "key").Result(); got != want || err != nil {
				t.Errorf("EXISTS = %d, %v; want %d", got, err, want)
			}
		}
	})
}

func TestALongPipelineGetsEveryReplyInOrder(t *testing.T) {
	inSimulatedTime(t, func(t *testing.T, _ *Store, rdb *redis.Client) {
		pipeline, key := rdb.Pipeline(), strings.Repeat("k", 500)
		var counts []*redis.IntCmd
		for range 2000 {
			counts = append(counts, pipeline.Incr(t.Context(), key))
		}
		if _, err := pipeline.Exec(t.Context()); err != nil {
			t.Fatal(err)
		}
		for i, count := range counts {
			if count.Val() != int64(i+1) {
				t.Fatalf("reply %d is %d", i+1, count.Val())
			}
		}
	})
}

func TestASubscriberThatDoesNotReadHoldsUpNobody(t *testing.T) {
	inSimulatedTime(t, func(t *testing.T, _ *Store, rdb *redis.Client) {
		subscriber := rdb.Subscribe(t.Context(), "news")
		defer subscriber.Close()
		if _, err := subscriber.Receive(t.Context()); err != nil {
			t.Fatal(err)
		}
		for range 100 {
			if heard, err := rdb.Publish(t.Context(), "news", strings.Repeat("x", 10_000)).Result(); heard != 1 || err != nil {
				t.Fatalf("PUBLISH = %d, %v", heard, err)
			}
		}
	})
}

func TestAClosedStoreTakesNoClient(t *testing.T) {
	inSimulatedTime(t, func(t *testing.T, store *Store, rdb *redis.Client) {
		if err := rdb.Ping(t.Context()).Err(); err != nil {
			t.Fatal(err)
		}
		store.Close()
		if err := rdb.Ping(t.Context()).Err(); err == nil {
			t.Error("a closed store answered")
		}
		if _, err := store.Options().Dialer(t.Context(), "", ""); !errors.Is(err, net.ErrClosed) {
			t.Errorf("a dial gives %v", err)
		}
	})
}
