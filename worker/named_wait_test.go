package worker_test

import (
	"context"
	"net/http"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/worker"
)

func TestASecondRefusalByASmallQuotaStillPausesTheKey(t *testing.T) {
	simulate(t, func(t *testing.T) {
		const quota, window, windows = 2, 20 * time.Second, 6
		f := newSimulatedFleet(t, perSecond(30))
		f.asynq.Concurrency = 30
		f.enqueue(100, "call", "a")
		var mu sync.Mutex
		var toldUntil time.Time
		var intoPause int
		used, began := map[time.Time]int{}, time.Now()
		f.handle = func(ctx context.Context, _ *asynq.Task) error {
			mu.Lock()
			if time.Now().Before(toldUntil) {
				intoPause++
			}
			resets := began.Add(time.Since(began).Truncate(window) + window)
			used[resets]++
			fits := used[resets] <= quota
			mu.Unlock()
			time.Sleep(20 * time.Millisecond)
			if fits {
				return answer(ctx, true)
			}
			wait := strconv.Itoa(int(time.Until(resets).Seconds()) + 1)
			err := worker.Observe(ctx, &http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {wait}}})
			time.Sleep(5 * time.Millisecond) // for starts that were under way
			mu.Lock()
			defer mu.Unlock()
			toldUntil = resets
			return err
		}
		f.start()
		time.Sleep(windows*window - time.Second)
		mu.Lock()
		defer mu.Unlock()
		if len(used) != windows || intoPause > 0 {
			t.Errorf("%d of %d windows were used, and %d calls went into a pause", len(used), windows, intoPause)
		}
	})
}
