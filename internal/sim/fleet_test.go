package sim

import (
	"context"
	"testing"
	"time"

	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

// backlog is three workers with more to do than 50 a second allows.
func backlog() Scenario {
	return Scenario{
		Length: 10 * time.Second, Workers: 3, Slots: 10, RoundTrip: time.Millisecond,
		Limits: map[string]throttle.Limit{"api": {Rates: []throttle.Rate{{Count: 50, Per: time.Second}}}},
		Types:  []TaskType{{Name: "call", Needs: []Need{{Limit: "api"}}, Takes: 20 * time.Millisecond}},
		Loads:  []Load{{Type: "call", Tenants: Tenants{Count: 1}, Each: 600}},
	}
}

func TestAVisitSeesTheFleetAsTheHistoryHasIt(t *testing.T) {
	const at = 2500 * time.Millisecond
	var status worker.Status
	var err error
	h := Run(t, backlog(), Visit{at, func(ctx context.Context, f *Fleet) {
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
