package worker_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/sluicetest"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

func TestAHandlerSettlesAndSavesWithTheContextOfARequestThatIsOver(t *testing.T) {
	t.Parallel()
	env := sluicetest.New(t, throttle.Config{Limits: map[string]throttle.Limit{"api": every(100, time.Hour)}})
	rules := worker.Rules{"call": {{Limit: "api", Cost: func(*asynq.Task) (int64, error) { return 80, nil }}}}
	env.Serve(asynq.Config{}, worker.Config{Tasks: rules}, asynq.HandlerFunc(func(ctx context.Context, _ *asynq.Task) error {
		request, cancel := context.WithCancel(ctx)
		cancel()
		err := errors.Join(worker.Settle(request, "api", 40), worker.Checkpoint(request, []byte("page 2")))
		if saved, _ := worker.LastCheckpoint(ctx); err != nil || string(saved) != "page 2" {
			t.Errorf("saved %q; %v", saved, err)
		}
		return nil
	}))
	task := env.Enqueue(asynq.NewTask("call", nil))
	task.AssertDone()
	task.AssertSettled("api", 40)
}
