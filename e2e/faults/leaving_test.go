//go:build unix

package faults

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/e2e/faults/stamp"
	"github.com/sluice/sluice/internal/testkit/redistest"
)

func TestPlainAsynqRunsParkedTasks(t *testing.T) {
	r := newRig(t, mixed(1))
	r.warmUp()
	r.backlog.stop()
	r.terminate(r.workers...)
	if len(r.tasksIn((*asynq.Inspector).ListScheduledTasks)) == 0 {
		t.Fatal("no task is parked")
	}
	r.known.bounds = nil

	plain := asynq.NewServerFromRedisClient(r.rdb, asynq.Config{DelayedTaskCheckInterval: time.Second, LogLevel: asynq.ErrorLevel})
	must(t, plain.Start(asynq.HandlerFunc(func(ctx context.Context, _ *asynq.Task) error {
		id, _ := asynq.GetTaskID(ctx)
		retried, _ := asynq.GetRetryCount(ctx)
		resp, err := stamp.Admission{Retried: retried}.Report(r.apiURL, id, "")
		if err != nil {
			return err
		}
		return resp.Body.Close()
	})))
	left := time.Now()
	r.runOut()
	plain.Shutdown()
	t.Logf("plain asynq had run them all after %v", time.Since(left))
	r.finish()
}

func TestLaneOfADroppedLimit(t *testing.T) {
	binary := parallel(t, plainWorker)
	load := mixed(1)
	load.config = strings.NewReplacer("provider: {rate: 10/s}", "provider: {rate: 1/h}", "rate: 3/s", "rate: 3/h").Replace(load.config)
	load.bounds = load.bounds[:3]
	tr := newTrial(t, binary, redisAt(redistest.Real(t).Addr), load)
	tr.warmUp()
	tr.terminate(tr.workers...)

	// Of the tasks that wait for the next hour, some keep one limit and some have none left.
	tr.workload.config = `
limits:
  tenant: {rate: 8/s}
tasks:
  single: {url: "http://127.0.0.1/", limits: [{name: tenant, key: tenant}]}
  stacked: {url: "http://127.0.0.1/", limits: [{name: tenant, key: tenant}]}
  serial: {url: "http://127.0.0.1/"}`
	for i := range tr.known.bounds {
		tr.known.bounds[i].binds = true
	}
	tr.known.faultEnds = nil
	tr.warmUp()
	tr.finish()
}

func TestNothingStaysAfterABacklog(t *testing.T) {
	r := newRig(t, mixed(1))
	r.warmUp()
	r.runOut()
	var litter []string
	if !eventually(patience, func() bool { litter = r.litter(); return len(litter) == 0 }) {
		t.Errorf("with the workers idle, Redis still holds %q", litter)
	}
	r.finish()
}

// litter lists the keys that are neither one to a fleet, queue or worker, nor statistics about to expire.
func (r *rig) litter() (litter []string) {
	const longestStatistic = 15 * time.Minute
	names, err := r.admin.Keys(r.Context(), "*").Result()
	must(r.T, err)
	for _, name := range names {
		ttl := r.admin.PTTL(r.Context(), name).Val()
		switch {
		case strings.HasPrefix(name, "asynq:") && !strings.Contains(name, ":t:"):
		case hasAnyPrefix(name, space.Global("{clock}"), space.Global("live"), space.Global("{declared}:workers"), space.Global("{declared}:texts")):
		case ttl > 0 && name == space.Queue("default")+"runs":
		case ttl > 0 && ttl <= 5*time.Second && strings.HasPrefix(name, space.Queue("default")+"timer:"): // one to an idle worker
		case ttl > 0 && ttl <= longestStatistic && hasAnyPrefix(name, space.Global("activity:"), space.Global("busiest:"), space.Queue("default")+"last:"):
		default:
			litter = append(litter, name)
		}
	}
	return litter
}

func hasAnyPrefix(text string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
}
