package worker_test

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/program/embedded"
	"github.com/sluice/sluice/internal/queue/intercept"
	"github.com/sluice/sluice/throttle"
)

// simulate runs a test that mostly waits in simulated time, beside the others.
func simulate(t *testing.T, test func(*testing.T)) {
	t.Parallel()
	// The check runs once in a process, and what it leaves behind must belong to no bubble.
	if err := intercept.CheckContract(); err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		// A bubble's clock starts in 2000, which is so early that the scripts take a time for a turn.
		time.Sleep(time.Until(time.Date(2027, time.January, 4, 0, 0, 0, 0, time.UTC)))
		t.Cleanup(func() { time.Sleep(time.Minute) }) // calls that were given up on come to their end
		test(t)
	})
}

func runSimulated(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { simulate(t, test) })
}

// newSimulatedFleet is newFleet inside [simulate].
func newSimulatedFleet(t *testing.T, limit throttle.Limit) *fleet {
	store, err := embedded.Start()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(store.Close)
	options := store.Options()
	options.PoolSize = 1000 // go-redis shares the timers of full pools, and a timer cannot leave its bubble
	rdb := redis.NewClient(options)
	t.Cleanup(func() { _ = rdb.Close() })
	f := fleetOn(t, rdb, limit)
	f.simulated = true
	f.moveRedisAway(100 * time.Microsecond) // with no delay, a loop that polls Redis would stop the clock
	return f
}

// serve gives an API's address and the way to it.
func (f *fleet) serve(api http.Handler) (url string, transport http.RoundTripper) {
	if f.simulated {
		return "http://api.test", inProcess{api}
	}
	server := httptest.NewServer(api)
	f.t.Cleanup(server.Close)
	return server.URL, server.Client().Transport
}

// inProcess hands each request straight to a handler.
type inProcess struct{ api http.Handler }

func (p inProcess) RoundTrip(req *http.Request) (*http.Response, error) {
	reply := httptest.NewRecorder()
	p.api.ServeHTTP(reply, httptest.NewRequestWithContext(req.Context(), req.Method, req.URL.String(), req.Body))
	return reply.Result(), nil
}
