package sluicetest_test

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/sluicetest"
	"github.com/sluice/sluice/worker"
)

func TestARefusedMailGoesToTheOtherMemberAndLaterOnesWait(t *testing.T) {
	t.Parallel()
	env := sluicetest.New(t, limits)
	var refusedOnce atomic.Bool
	pooled := worker.Config{Tasks: worker.Rules{"mail:send": {{Limit: "mail", AnyOf: []string{"east", "west"}}}}}
	env.Serve(asynq.Config{}, pooled, asynq.HandlerFunc(func(ctx context.Context, _ *asynq.Task) error {
		if !refusedOnce.Swap(true) {
			return worker.Pushback(ctx, "", time.Hour)
		}
		return nil
	}))

	first := env.Enqueue(mail, asynq.MaxRetry(0))
	first.AssertDone()
	if got := slices.Sorted(slices.Values(first.Keys())); !slices.Equal(got, []string{"east", "west"}) {
		t.Errorf("it ran at %q", got)
	}
	env.Enqueue(mail).AssertDone()
	third := env.Enqueue(mail)
	env.Advance(59 * time.Minute)
	third.AssertWaiting("mail")
	env.Advance(2 * time.Minute)
	third.AssertDone()
}
