package sim

import (
	"context"
	"testing"
	"time"

	"github.com/sluice/sluice/worker"
)

func TestAVisitSeesTheFleetAsTheHistoryHasIt(t *testing.T) {
	const at = 2500 * time.Millisecond
	var status worker.Status
	var err error
	s := backlog(perSecond(50))
	s.Length, s.Loads[0].Each = 3*time.Second, 600
	h := Run(t, s, Visit{at, func(ctx context.Context, f *Fleet) {
		status, err = f.Inspector().Status(ctx, worker.StatusQuery{})
	}})
	if err != nil {
		t.Fatal(err)
	}
	waiting := 0
	for _, job := range h.Jobs {
		if job.Started() > at {
			waiting++
		}
	}
	if shown := status.Limits[0].Waiting; waiting != 450 || int(shown) != waiting {
		t.Errorf("%d tasks wait in the history and %d in the status, want 450", waiting, shown)
	}
}
