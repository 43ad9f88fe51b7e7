package statusview_test

import (
	"os"
	"time"

	"github.com/sluice/sluice/internal/status/report"
	"github.com/sluice/sluice/internal/status/statusview"
	"github.com/sluice/sluice/scheduler"
)

func ExamplePrint_forecasts() {
	const note = "the tasks differ in cost"
	bound := report.Backlog{Waiting: 20, ExpectedDrain: now.Add(19 * time.Minute), AtLeast: true, ForecastNote: note}
	_ = statusview.Print(os.Stdout, report.Status{
		Now: now, ClockHolder: "host-1",
		Holder:  &report.Holder{Reason: "rate", Limit: "mail", Key: "a\nb", Waiting: 20, Until: bound.ExpectedDrain, AtLeast: true, ForecastNote: note},
		Limits:  []report.LimitStatus{{Name: "mail", Backlog: bound, Keys: []report.KeyStatus{{Key: "a\nb", Backlog: bound}}}},
		Batches: []scheduler.BatchInfo{{ID: "news", Total: 1, Waiting: 1, Sealed: true, ForecastNote: "queue \"q\x1b\" is paused"}},
	})
	// Output:
	// 2027-01-05 03:00:00 UTC. The clock is kept by host-1.
	// 20 tasks wait for the rate of limit mail, key "a\nb".
	// Expected start of the last: in at least 19m0s (not before 2027-01-05 03:19:00 UTC): the tasks differ in cost.
	//
	// LIMIT  KEY     USED  WAITING  OLDEST  DRAINS IN
	// mail   (all)         20       -       at least 19m0s  the tasks differ in cost
	//        "a\nb"        20       -       at least 19m0s
	//
	// BATCH  TOTAL  WAITING  RUNNING  DONE  FAILED  CANCELLED  FINISH
	// news   1      1        0        0     0       0          unknown: queue "q\x1b" is paused
}
