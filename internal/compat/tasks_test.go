package compat_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/worker"
)

func TestWaitingTasksAreFoundByLimitAndKey(t *testing.T) {
	t.Run("plain", func(t *testing.T) {
		onEachRelease(t, func(t *testing.T, rdb *redis.Client) { expectEachFoundByKey(t, rdb, newConfig(t, rdb)) })
	})
	t.Run("features", func(t *testing.T) {
		onEachStore(t, featuresState, func(t *testing.T, rdb *redis.Client) {
			expectEachFoundByKey(t, rdb, newFeaturesConfig(t, rdb, databaseIsBack))
		})
	})
}

// expectEachFoundByKey compares the search through lanes with the reading of every waiting task.
func expectEachFoundByKey(t *testing.T, rdb *redis.Client, cfg worker.Config) {
	inspector := must(worker.NewInspector(rdb, cfg))
	want := map[worker.TaskLimit][]string{}
	for task, err := range inspector.Tasks(t.Context(), worker.TaskFilter{State: "waiting"}) {
		check(err)
		for _, l := range task.Limits {
			want[worker.TaskLimit{Limit: l.Limit}] = append(want[worker.TaskLimit{Limit: l.Limit}], task.ID)
			if l.Key != "" {
				want[l] = append(want[l], task.ID)
			}
		}
	}
	if len(want) < 6 {
		t.Fatalf("only these wait: %v", want)
	}
	for l, ids := range want {
		var got []string
		for task, err := range inspector.Tasks(t.Context(), worker.TaskFilter{State: "waiting", Limit: l.Limit, Key: l.Key}) {
			got = append(got, must(task, err).ID)
		}
		slices.Sort(got)
		slices.Sort(ids)
		expect(t, fmt.Sprint("the tasks under ", l), got, slices.Compact(ids))
	}
}
