package dispatch

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.opentelemetry.io/otel/metric/noop"

	"github.com/sluice/sluice/internal/keys"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/limit/ledger"
	"github.com/sluice/sluice/internal/testkit/redistest"
)

// recordingLimiter keeps the admissions of a real limiter, since no fake can make one.
type recordingLimiter struct {
	*admit.Limiter
	afterAdmitting func()

	mu         sync.Mutex
	admissions []*admit.Admission
}

func newRecordingLimiter(t *testing.T) *recordingLimiter {
	return recordingLimiterOn(t, redistest.Client(t), ledger.Spec{Slots: 100})
}

func recordingLimiterOn(t *testing.T, rdb *redis.Client, spec ledger.Spec) *recordingLimiter {
	rules := &limit.Rules{Base: &limit.Bounds{Spec: spec}}
	l, err := admit.New(rdb, admit.Config{
		Space: keys.DefaultPrefix, Logger: slog.New(slog.DiscardHandler), MeterProvider: noop.NewMeterProvider(),
		Limits: map[string]limit.Declaration{"api": {Rules: rules, WithLive: func(map[limit.Scope]string) (*limit.Rules, map[limit.Scope]error) {
			return &limit.Rules{Base: rules.Base}, nil
		}}},
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(l.Close)
	return &recordingLimiter{Limiter: l, afterAdmitting: func() {}}
}

func (l *recordingLimiter) AdmitBatch(ctx context.Context, b admit.Batch) []admit.Verdict {
	verdicts := l.Limiter.AdmitBatch(ctx, b)
	l.mu.Lock()
	for _, v := range verdicts {
		if v.Admission != nil {
			l.admissions = append(l.admissions, v.Admission)
		}
	}
	l.mu.Unlock()
	l.afterAdmitting()
	return verdicts
}

func TestEveryAdmissionThatIsNotStartedIsCancelled(t *testing.T) {
	limiter, store, edited := newRecordingLimiter(t), newStore("q").enqueue(t, "a", 5), encode(t, "q", "another key", "a1")
	limiter.afterAdmitting = sync.OnceFunc(func() {
		store.mu.Lock()
		defer store.mu.Unlock()
		store.pending[1] = edited
		store.pending = store.pending[1:] // a0 is deleted
	})
	d := start(t, 8, limiter, store)
	next := func() string {
		for range 10 {
			if message := d.Next(); message != "" {
				return decode(t, message).ID
			}
		}
		t.Fatal("no task was started")
		return ""
	}

	running, _, err := d.Find("q", next()).Start(t.Context())
	if err != nil || running == nil {
		t.Fatalf("Start gave the admission %v and the error %v", running, err)
	}
	d.Ending("q", next()) // before its handler; and the last task is never handed over
	d.Close()

	if len(limiter.admissions) < 5 {
		t.Fatalf("%d admissions for 5 tasks", len(limiter.admissions))
	}
	held := slices.DeleteFunc(limiter.admissions, func(a *admit.Admission) bool { return !a.Admitted() })
	if !slices.Equal(held, []*admit.Admission{running}) {
		t.Errorf("%d admissions are held, want only that of the running task", len(held))
	}
}

func TestAdmissionsThatComeBackAfterStopAreCancelled(t *testing.T) {
	limiter, store := newRecordingLimiter(t), newStore("q").enqueue(t, "a", 3)
	admitted, stopped := make(chan struct{}), make(chan struct{})
	limiter.afterAdmitting = sync.OnceFunc(func() {
		close(admitted)
		<-stopped
	})
	d := start(t, 3, limiter, store)
	select {
	case <-admitted:
	case <-time.After(10 * time.Second):
		t.Error("the limiter was not asked")
	}
	d.Stop()
	close(stopped)
	d.Close()
	if len(limiter.admissions) != 3 || slices.ContainsFunc(limiter.admissions, (*admit.Admission).Admitted) {
		t.Errorf("want 3 admissions, all cancelled; there are %d", len(limiter.admissions))
	}
	if len(store.pending) != 3 {
		t.Errorf("%d of the 3 tasks are still pending", len(store.pending))
	}
}

func TestNoTaskTakesASlotWithTokensThatExpiredOnASlowWay(t *testing.T) {
	redistest.InBubble(t, func(t *testing.T) {
		spec := ledger.Spec{Windows: []ledger.Window{ledger.NewWindow(ledger.Window{Kind: ledger.Sliding, Count: 10, Size: 10, Period: time.Second})}}
		limiter := recordingLimiterOn(t, redistest.Delayed(t, redistest.Simulated(t), time.Millisecond), spec)
		limiter.afterAdmitting = func() { time.Sleep(500 * time.Millisecond) }
		d := start(t, 8, limiter, newStore("q").enqueue(t, "a", 3))
		var started []string
		for range 6 {
			if message := d.Next(); message != "" {
				id := decode(t, message).ID
				if started = append(started, id); d.Find("q", id).task.verdict.Admission.HasExpired() {
					t.Errorf("%s would have to exchange its tokens in its slot", id)
				}
				d.Ending("q", id)
			}
		}
		wantIDs(t, "started", started, ids("a", 3))
	})
}
