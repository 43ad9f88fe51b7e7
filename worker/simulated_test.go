package worker_test

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/queue/intercept"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/throttle"
)

// simulate runs a test that mostly waits in simulated time, beside the others.
func simulate(t *testing.T, test func(*testing.T)) {
	// The check runs once in a process, and what it leaves behind must belong to no bubble.
	if err := intercept.CheckContract(); err != nil {
		t.Fatal(err)
	}
	redistest.InBubble(t, test)
}

func runSimulated(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { simulate(t, test) })
}

// simulatedTrip is how far away a simulated Redis is. With no delay, a loop that polls it would stop the clock.
const simulatedTrip = 100 * time.Microsecond

// simulatedRedis is for a test inside [simulate] that has no fleet.
func simulatedRedis(t *testing.T) *redis.Client {
	return redistest.Delayed(t, redistest.Simulated(t), simulatedTrip)
}

// newSimulatedFleet is newFleet inside [simulate].
func newSimulatedFleet(t *testing.T, limit throttle.Limit) *fleet {
	f := fleetOn(t, redistest.Simulated(t), limit)
	f.simulated = true
	f.moveRedisAway(simulatedTrip)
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
	if err := req.Context().Err(); err != nil {
		return nil, err
	}
	return reply.Result(), nil
}
