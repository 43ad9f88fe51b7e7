package worker

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/outcome"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/stored"
	"github.com/sluice/sluice/internal/status/causes"
)

const maxCauses = 20

// addFailures counts each queue's retrying and failed tasks, and groups a sample of them.
func (s *snapshot) addFailures(ctx context.Context, status *Status) error {
	queues := make([]*queue.Queue, len(status.Queues))
	for i, q := range status.Queues {
		queues[i] = queue.New(s.rdb, admit.Of(s.cfg.Limiter).Space(), q.Name)
	}
	counts, sample, err := stored.SampleFailures(ctx, queues)
	if err != nil {
		return err
	}
	for i, count := range counts {
		q := &status.Queues[i]
		q.Retrying, q.Failed, q.Expired, q.MergedToday = count.Retrying, count.Failed, count.Expired, count.MergedToday
	}
	status.Failures = byCause(sample)
	return nil
}

// byCause groups more coarsely if there would be too many causes to list.
func byCause(sample []stored.Task) []Failure {
	failures := []Failure{}
	for _, task := range sample {
		failure := Failure{Cause: causes.Clean(task.Message.ErrorMsg), Type: task.Message.Type, Latest: task.Message.LastFailed, ExampleID: task.ID}
		switch task.State {
		case stored.Retrying:
			failure.Retrying = 1
		case stored.Failed:
			failure.Failed = 1
		case stored.Unknown:
			failure.Failed, failure.Unknown = 1, 1
		case stored.Expired:
			failure.Expired = 1
		default: // it has moved on since it was picked
			continue
		}
		failure.Cause = cmp.Or(failure.Cause, "archived with no error")
		failures = append(failures, failure)
	}
	failures = mergeFailures(mergeFailures(failures, func(cause string) string { return cause }), causes.General)
	if len(failures) > maxCauses {
		failures = mergeFailures(failures, causes.Outermost)
	}
	slices.SortFunc(failures, func(a, b Failure) int {
		return cmp.Or(cmp.Compare(b.Retrying+b.Failed+b.Expired, a.Retrying+a.Failed+a.Expired), cmp.Compare(a.Type, b.Type), cmp.Compare(a.Cause, b.Cause))
	})
	return failures[:min(len(failures), maxCauses)]
}

// mergeFailures joins those of a type whose causes generalise alike. One that stays alone keeps its words.
func mergeFailures(failures []Failure, generalise func(cause string) string) []Failure {
	type group struct{ taskType, cause string }
	merged, indexes := []Failure{}, map[group]int{}
	for _, failure := range failures {
		g := group{failure.Type, generalise(failure.Cause)}
		i, found := indexes[g]
		if !found {
			indexes[g], merged = len(merged), append(merged, failure)
			continue
		}
		all := &merged[i]
		all.Cause = g.cause
		all.Retrying += failure.Retrying
		all.Failed += failure.Failed
		all.Expired += failure.Expired
		all.Unknown += failure.Unknown
		if failure.Latest.After(all.Latest) {
			all.Latest, all.ExampleID = failure.Latest, failure.ExampleID
		}
	}
	return merged
}

// taskKeptByBatch finds a failed task that asynq's archive has dropped.
func (s *snapshot) taskKeptByBatch(ctx context.Context, id string) (TaskStatus, error) {
	for t, err := range s.Tasks(ctx, TaskFilter{IDs: []string{id}}) {
		if err != nil {
			return TaskStatus{}, err
		}
		if stored.State(t.State).IsArchived() {
			return TaskStatus{
				Now: s.now, ID: id, Type: t.Type, Queue: t.Queue, QueuePaused: s.queuePaused(t.Queue),
				State: archivedState(t.LastError), LastError: t.LastError, Retried: t.Retried, MaxRetry: t.MaxRetry,
			}, nil
		}
	}
	return TaskStatus{}, fmt.Errorf("task %q: %w", id, asynq.ErrTaskNotFound)
}

func archivedState(lastError string) string {
	if outcome.IsExpired(lastError) {
		return string(stored.Expired)
	}
	return asynq.TaskStateArchived.String()
}

func addLastFailure(task *TaskStatus, info *asynq.TaskInfo) {
	task.LastError, task.LastFailed, task.Retried, task.MaxRetry = info.LastErr, info.LastFailedAt, info.Retried, info.MaxRetry
}
