package worker_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

// policyFleet is a fleet whose tasks have payloads of words, "key value note". The type "call" has a policy, and "plain" has none.
type policyFleet struct {
	*fleet
	// work runs after a start has been noted. run counts the starts of that payload, from 1.
	work func(ctx context.Context, payload string, run int) error

	mu      sync.Mutex
	starts  []string
	expired []string
}

func word(index int) func(*asynq.Task) (string, error) {
	return func(task *asynq.Task) (string, error) {
		if words := strings.Fields(string(task.Payload())); index < len(words) {
			return words[index], nil
		}
		return "", errors.New("the payload is too short")
	}
}

func newPolicyFleet(t *testing.T, limit throttle.Limit, policy worker.Policy) *policyFleet {
	return withPolicy(newSimulatedFleet(t, limit), policy)
}

func withPolicy(base *fleet, policy worker.Policy) *policyFleet {
	f := &policyFleet{fleet: base}
	byKey := []worker.Rule{{Limit: "api", Key: payloadKey}}
	f.rules, f.policies = worker.Rules{"call": byKey, "plain": byKey, "free": nil}, worker.Policies{"call": policy}
	f.asynq.RetryDelayFunc = func(int, error, *asynq.Task) time.Duration { return 3 * time.Second }
	f.asynq.ErrorHandler = asynq.ErrorHandlerFunc(func(_ context.Context, task *asynq.Task, err error) {
		if f.mu.Lock(); errors.Is(err, worker.ErrExpired) {
			f.expired = append(f.expired, string(task.Payload()))
		}
		f.mu.Unlock()
	})
	f.handle = func(ctx context.Context, task *asynq.Task) error {
		payload, run := string(task.Payload()), 0
		f.mu.Lock()
		f.starts = append(f.starts, payload)
		for _, started := range f.starts {
			if started == payload {
				run++
			}
		}
		f.mu.Unlock()
		if f.work == nil {
			return nil
		}
		return f.work(ctx, payload, run)
	}
	return f
}

func (f *policyFleet) add(payloads ...string) (ids []string) {
	f.t.Helper()
	for _, payload := range payloads {
		ids = append(ids, f.enqueue(1, "call", payload)...)
	}
	return ids
}

// startsWith gives the payloads that have started, in order, of those with a prefix.
func (f *policyFleet) startsWith(prefix string) []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(f.starts), func(payload string) bool { return !strings.HasPrefix(payload, prefix) })
}

func (f *policyFleet) wantStarts(prefix string, want ...string) {
	f.t.Helper()
	if got := f.startsWith(prefix); !slices.Equal(got, want) {
		f.t.Errorf("started %q, want %q", got, want)
	}
}

func (f *policyFleet) expiredCount() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.expired)
}

// settle waits until only archived and completed tasks are left, and checks that the policies have left nothing in Redis.
func (f *policyFleet) settle() {
	f.t.Helper()
	f.until("every task has ended", func() bool { q := f.queue(); return q.Size == q.Archived+q.Completed })
	for _, pattern := range []string{"*expiries", "*sequence*", "*twins:*", "*lane:*"} {
		if left := f.rdb.Keys(f.t.Context(), pattern).Val(); len(left) > 0 {
			f.t.Errorf("Redis still has %q", left)
		}
	}
}

func (f *policyFleet) task(id string) *asynq.TaskInfo {
	f.t.Helper()
	info, err := f.inspector.GetTaskInfo("default", id)
	f.check(err)
	return info
}

func TestATaskThatAPolicyCannotReadFailsAloneAndIsKept(t *testing.T) {
	for want, policy := range map[string]worker.Policy{
		"merge: the payload is too short":   {Merge: word(1)},
		"ordered: the payload is too short": {Ordered: word(1)},
		"timezone: the payload is too short": {
			Hours: worker.Hours{From: "00:00", To: "24:00", TimezoneOf: word(1)},
		},
	} {
		runSimulated(t, want, func(t *testing.T) {
			f := newPolicyFleet(t, perSecond(10), policy)
			ids := f.add("a", "a UTC")
			f.start()
			f.settle()
			f.wantStarts("", "a UTC")
			if bad := f.task(ids[0]); bad.State != asynq.TaskStateArchived || !strings.Contains(bad.LastErr, want) {
				t.Errorf("the bad task is %s with the error %q, want it archived with %q", bad.State, bad.LastErr, want)
			}
		})
	}
}

func TestABadPolicyIsRefusedByName(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newSimulatedFleet(t, perSecond(1))
		for want, policy := range map[string]worker.Policy{
			"Expire":       {Expire: -time.Second},
			"Mars/Olympus": {Hours: worker.Hours{From: "08:00", To: "09:00", Timezone: "Mars/Olympus"}},
			"25:00":        {Hours: worker.Hours{From: "08:00", To: "25:00"}},
		} {
			_, err := worker.NewServer(f.rdb, f.asynq, worker.Config{Limiter: f.limiter(), Tasks: f.rules, Policies: worker.Policies{"call": policy}})
			if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), `"call"`) {
				t.Errorf("the error is %v, want one that names the type and %s", err, want)
			}
		}
	})
}
