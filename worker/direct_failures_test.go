package worker_test

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/throttle"
)

func TestDirectCallersWhoseOwnCallsFailDoNotHoldTheTasks(t *testing.T) {
	for _, urgent := range []bool{false, true} {
		t.Run(fmt.Sprint("urgent=", urgent), func(t *testing.T) {
			simulate(t, func(t *testing.T) {
				f := newSimulatedFleet(t, perSecond(20))
				limiter := f.limiter()
				var passed atomic.Int64
				f.callAPI(limiter, time.Minute, func(http.ResponseWriter, *http.Request) { passed.Add(1) })
				f.startWith(limiter)

				url, base := f.serve(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) }))
				direct := &throttle.Transport{Limiter: limiter, Base: base, Needs: func(*http.Request) ([]throttle.Need, error) {
					return []throttle.Need{{Limit: "api", Key: "a", Urgent: urgent}}, nil
				}}
				var callers sync.WaitGroup
				defer callers.Wait()
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				for range 4 {
					callers.Go(func() {
						for ; ctx.Err() == nil; time.Sleep(500 * time.Millisecond) {
							req, _ := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
							if resp, err := direct.RoundTrip(req); err == nil {
								resp.Body.Close()
							}
						}
					})
				}
				time.Sleep(10 * time.Second)
				f.enqueue(200, "call", "a")
				time.Sleep(30 * time.Second)
				if f.complaints.Store(0); passed.Load() != 200 {
					t.Errorf("%d of 200 tasks ran", passed.Load())
				}
			})
		})
	}
}
