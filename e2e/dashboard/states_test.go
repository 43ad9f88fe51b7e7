package dashboard

import (
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/worker"
)

func TestHeadlineSaysWhatHoldsTheWorkForWhomAndUntilWhen(t *testing.T) {
	t.Parallel()
	page := onStage(t, idle())
	page.awaitText(".headline", "Nothing is waiting")
	const unknown = "|When the last will start is unknown"
	for _, tt := range []struct {
		holder *worker.Holder
		queue  worker.QueueStatus
		want   string
	}{
		{
			holder: &worker.Holder{Reason: "rate", Limit: "mail", Key: "acme", Waiting: 20, Until: noon.Add(19 * time.Minute)},
			want:   "20 tasks wait for the rate of limit mail, key acme|The last should start in 19m, at about 12:19:00",
		},
		{
			holder: &worker.Holder{Reason: "slots", Waiting: 1, Until: noon.Add(13 * time.Hour), AtLeast: true, ForecastNote: "the slots are full"},
			want:   "1 task waits for a worker slot|The last starts in at least 13h, not before Mar 11, 01:00|May take longer: the slots are full",
		},
		{
			holder: &worker.Holder{Reason: "pause", Limit: "mail", Waiting: 1, ForecastNote: "paused until resumed"},
			want:   "1 task waits for the end of a pause of limit mail" + unknown + "|No forecast: paused until resumed",
		},
		{queue: worker.QueueStatus{Pending: 7}, want: "7 tasks wait for a worker slot"},
		{queue: worker.QueueStatus{Retrying: 3}, want: "3 tasks wait for a retry"},
	} {
		status := idle()
		status.Holder, status.Queues[0], status.WaitingForSlots = tt.holder, tt.queue, tt.queue.Pending
		page.status.Store(&status)
		page.awaitText(".headline > *", tt.want)
	}
}

func TestPanelsShowTheRealStateWithDates(t *testing.T) {
	t.Parallel()
	page := onStage(t, troubled())
	for selector, want := range map[string]string{
		".figure strong":                "4,500|120|48|12|36|1 limit",
		".figure.limited .note":         "oldest 2d (Mar 8, 12:00)",
		".until":                        "The last should start in 3d, at about Mar 13, 12:00",
		".drain":                        "drains in 3d (Mar 13, 12:00)|3d (Mar 13, 12:00)|at least 1m|unknown|–",
		"td .why":                       "May take longer: the slots are full|No forecast: paused until resumed",
		".pauses li:first-child .badge": "300d left (Jan 4, 2032, 12:00)",
		".failures li:first-child > *":  "name-01 retrying2 failed|HTTP 422: <b>name-0</b>|1m ago · such as name-0",
		".failures .foot":               "These are the causes of 36 recent failures out of 48; worker tasks list shows the tasks.",
		".batches .row > :last-child":   "finish unknown|at least 2d left (Mar 12, 12:00)|ended with failures|cancelled|done",
		".batches li:nth-child(2) > .note:not(.why)": "0 of 10 done · 3 running · 7 waiting · paced at 2/s",
		".batches .why":                 "No forecast: paused until resumed|May take longer: the slots are full",
		".schedules .badge":             "failed|retrying|running|done|done",
		".schedules li:first-child > p": "HTTP 403: no access|last run enqueued 1h ago · next in 7d (Mar 17, 12:00)|0 12 * * 1 · UTC",
		".warning strong":               "Limits can be exceeded: 12 asynq workers without Sluice.|No worker knows the type of 24 tasks.|Failing rules hold 12 tasks.",
		"b":                             "",
	} {
		page.awaitText(selector, want)
	}
	page.snapshot("troubled")
}

func TestPageWarnsOfWorkersThatDisagree(t *testing.T) {
	t.Parallel()
	status := idle()
	status.Differences = []worker.Difference{{Kind: "limit", Name: "<b>mail</b>", Setting: "rate", Values: []worker.DeclaredValue{
		{Value: "5/1s", Workers: []string{"new:2"}}, {Value: "1/1s", Workers: []string{"old:1"}},
	}}}
	onStage(t, status).awaitText(".differences li", "Workers disagree on limit <b>mail</b>, rate: 5/1s on new:2; 1/1s on old:1.")
}

func TestEveryListHasACountAndOpens(t *testing.T) {
	t.Parallel()
	page := onStage(t, troubled())
	page.awaitText(".panel .count", "12|12|12|12|12")
	for _, list := range []string{".failures", ".pauses", ".batches", ".schedules", ".queues", ".plain", ".unknown", ".rules", ".tiers", ".notices"} {
		page.awaitText(list+" > .more", "Show all 12")
		page.press(list + " > .more")
		page.awaitCount(list+" li", troubledRows)
	}
	// A new reading leaves the lists open, and the keyboard where it was.
	later := troubled()
	later.Now = noon.Add(time.Second)
	page.status.Store(&later)
	page.awaitPart("#clock", "12:00:01")
	page.awaitCount(".batches li", troubledRows)
	page.awaitText(".notices > :focus", "Show fewer")
	page.press(".batches > .more")
	page.awaitCount(".batches li", 5)
}

func TestTheFocusStaysOnItsButtonWhenOtherPartsComeAndGo(t *testing.T) {
	t.Parallel()
	calm, full := troubled(), troubled()
	calm.Failures, calm.Pauses, calm.PlainWorkers = idle().Failures, idle().Pauses, idle().PlainWorkers
	calm.Limits = calm.Limits[:1]
	slices.Reverse(full.Limits)
	page := onStage(t, calm)
	page.press(".batches > .more")
	page.status.Store(&full)
	page.awaitText(".failures .count, .batches > :focus", "12|Show fewer")
	page.press(".tiers > .more")
	page.status.Store(&calm)
	page.awaitText(".failures .count, .tiers > :focus", "Show fewer")
}

func TestPageKeepsTheEndOfABatchAfterItsCommandExits(t *testing.T) {
	t.Parallel()
	working, ended := idle(), idle()
	working.Batches = []scheduler.BatchInfo{{ID: "b", Total: 10, Done: 9, Running: 1, Sealed: true}}
	ended.Batches = []scheduler.BatchInfo{{ID: "b", Total: 10, Done: 10, Sealed: true, Ended: true}}
	page := onStage(t, working)
	page.status.Store(&ended)
	page.ending.End(t.Context())
	page.awaitText("#link", "Ended")
	page.site.Close()
	evaluate[bool](page.browser, `{
		const fetched = fetch;
		fetch = (...args) => fetched(...args).catch((error) => { setTimeout(() => (document.title = "failed")); throw error; });
	} true`)
	page.awaitText("title", "failed")
	page.awaitText("#link, #alert, .batches li > :not(svg)",
		"Ended|The command has ended. These are its last figures, from Mar 10, 2031, 12:00.|bdone|10 of 10 done")
}
