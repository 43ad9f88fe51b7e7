package scheduler_test

import (
	"errors"
	"reflect"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/scheduler"
)

func TestEnqueueWritesWhatAsynqWrites(t *testing.T) {
	s := newSite(t, "1/h")
	ours, stock, inspector := s.client(&link{twice: true}), asynq.NewClientFromRedisClient(s.connect()), s.inspector()
	later := time.Now().Add(time.Hour)
	for name, opts := range map[string][]asynq.Option{
		"plain":     nil,
		"options":   {asynq.MaxRetry(2), asynq.Timeout(time.Minute), asynq.Deadline(later), asynq.Retention(time.Hour)},
		"scheduled": {asynq.ProcessAt(later)},
		"grouped":   {asynq.Group("g")},
	} {
		task := asynq.NewTaskWithHeaders("mail", []byte("a/"+name), map[string]string{"h": "v"}, append(opts, asynq.TaskID(name))...)
		must(ours.Enqueue(t.Context(), task, asynq.Queue("ours")))
		must(stock.Enqueue(task, asynq.Queue("stock")))
		got, want := must(inspector.GetTaskInfo("ours", name)), must(inspector.GetTaskInfo("stock", name))
		if got.Queue = want.Queue; got.State == asynq.TaskStatePending {
			got.NextProcessAt = want.NextProcessAt
		}
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%s:\n got %+v\nwant %+v", name, got, want)
		}
	}
	got, want := must(inspector.GetQueueInfo("ours")), must(inspector.GetQueueInfo("stock"))
	if got.Pending != want.Pending || got.Scheduled != want.Scheduled || got.Aggregating != want.Aggregating || got.Groups != want.Groups {
		t.Errorf("\n got %+v\nwant %+v", got, want)
	}
}

func TestEnqueueJoinsALineOnlyWhereOneStands(t *testing.T) {
	s := newSite(t, "1/h")
	client, stock := s.client(), asynq.NewClientFromRedisClient(s.connect())
	must(client.EnqueueBatch(t.Context(), scheduler.Batch{ID: "b", Tasks: mails("a", 3)}))
	// The last must not pass the pending task, which could be of its own lane.
	for i, want := range []asynq.TaskState{asynq.TaskStateScheduled, asynq.TaskStatePending, asynq.TaskStatePending} {
		tenant := []string{"a", "b", "a"}[i]
		task := mail(tenant, 20+i, asynq.Unique(time.Hour))
		info := must(client.Enqueue(t.Context(), task))
		if stored := must(s.inspector().GetTaskInfo("default", info.ID)); info.State != want || stored.State != want {
			t.Errorf("tenant %s: %v, stored as %v; want %v", tenant, info.State, stored.State, want)
		}
		_, ourErr := client.Enqueue(t.Context(), task)
		_, stockErr := stock.Enqueue(task)
		if !errors.Is(ourErr, asynq.ErrDuplicateTask) || !errors.Is(stockErr, asynq.ErrDuplicateTask) {
			t.Errorf("a duplicate: got %v and %v", ourErr, stockErr)
		}
		if _, err := client.Enqueue(t.Context(), mail(tenant, 10), asynq.TaskID(info.ID)); !errors.Is(err, asynq.ErrTaskIDConflict) {
			t.Errorf("the same ID: got %v", err)
		}
	}
	if safetyNet := must(s.inspector().GetTaskInfo("default", "batch:b:2")).NextProcessAt; time.Until(safetyNet) < 2*time.Hour {
		t.Errorf("asynq would run the third task at %v, before its turn", safetyNet)
	}
}

func TestClientPassesOnTheTraceContext(t *testing.T) {
	s := newSite(t, "1/h")
	rdb := s.connect()
	cfg := s.config(rdb)
	cfg.Propagator = propagation.TraceContext{}
	client := must(scheduler.NewClient(rdb, cfg))
	ctx := trace.ContextWithSpanContext(t.Context(), trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{1}, SpanID: trace.SpanID{2}}))

	must(client.Enqueue(ctx, asynq.NewTaskWithHeaders("mail", []byte("a/0"), map[string]string{"own": "kept"}), asynq.TaskID("single")))
	must(client.EnqueueBatch(ctx, scheduler.Batch{ID: "b", Tasks: mails("a", 1)}))
	for id, own := range map[string]string{"single": "kept", "batch:b:0": ""} {
		task := must(s.inspector().GetTaskInfo("default", id))
		carried := trace.SpanContextFromContext(cfg.Propagator.Extract(t.Context(), propagation.MapCarrier(task.Headers)))
		if carried.TraceID() != (trace.TraceID{1}) || task.Headers["own"] != own || string(task.Payload) != "a/0" {
			t.Errorf("%s: headers %v, payload %q", id, task.Headers, task.Payload)
		}
	}
}
