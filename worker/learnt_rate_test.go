package worker_test

import (
	"context"
	"hash/crc32"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/testkit/mockapi"
	"github.com/sluice/sluice/worker"
)

// A refused task is soon refused again, which must not make a real limit look like refusals at any rate.
func TestALearntRateStaysDownThroughJitter(t *testing.T) {
	simulate(t, func(t *testing.T) {
		const keys, allowed = 6, 5
		const learning, judged = 20 * time.Second, 25 * time.Second
		f := newSimulatedFleet(t, perSecond(20))
		f.asynq.Concurrency = 20 * keys
		for key := range keys {
			f.enqueue(allowed*int((learning+judged).Seconds()+5), "call", strconv.Itoa(key))
		}
		api := mockapi.New(mockapi.Config{Window: mockapi.Fixed, Count: allowed, Per: time.Second})
		f.handle = func(ctx context.Context, task *asynq.Task) error {
			key := string(task.Payload())
			time.Sleep(time.Duration(crc32.ChecksumIEEE([]byte(key+" "+strconv.Itoa(f.startsOf(key))))%100) * time.Millisecond)
			if !api.Record(key, "") {
				return worker.Observe(ctx, &http.Response{StatusCode: http.StatusTooManyRequests})
			}
			return worker.Observe(ctx, &http.Response{StatusCode: http.StatusOK})
		}
		f.start()
		time.Sleep(learning)
		early := len(api.Calls())
		time.Sleep(judged)
		byKey := mockapi.ByKey(api.Calls()[early:])
		for key := range keys {
			calls := byKey[strconv.Itoa(key)]
			accepted := len(mockapi.Accepted(calls))
			t.Logf("key %d: %d of %d calls accepted", key, accepted, len(calls))
			if float64(accepted) < 0.85*allowed*judged.Seconds() || float64(accepted) < 0.95*float64(len(calls)) {
				t.Errorf("key %d: want 85%% of the API's limit used, and at most 5%% refused", key)
			}
		}
	})
}
