package dispatch

import (
	"errors"
	"testing"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/outcome"
	"github.com/sluice/sluice/internal/queue/lanes"
)

func TestATaskInDoubtEndsAsUnknownWhateverEndsIt(t *testing.T) {
	for want, c := range map[string]struct {
		call   lanes.CallState
		reason error
	}{
		"no key (skip retry for the task)": {lanes.NoCall, errors.New("no key")},
		"outcome unknown: no key":          {lanes.CallBegun, errors.New("no key")},
		errCutShort.Error():                {lanes.CallBegun, errCutShort},
	} {
		task := &candidate{Task: lanes.Task{Call: c.call}}
		task.end(c.reason)
		moves := decide(0, &group{ending: []*candidate{task}}).Moves
		if len(moves) != 1 || moves[0].Action != lanes.End || moves[0].Reason != want {
			t.Errorf("with no slot the moves are %+v, want an end with the reason %q", moves, want)
		}
		if !errors.Is(task.err, asynq.SkipRetry) || !errors.Is(task.err, c.reason) || errors.Is(task.err, outcome.ErrUnknown) != (c.call == lanes.CallBegun) {
			t.Errorf("%q wraps the wrong errors", task.err)
		}
	}
}
