package dashboard

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/outcome"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

// A desk is a fleet with a dashboard that can act.
type desk struct {
	*fleet
	browser
	url       string
	signedOut atomic.Bool
	posts     atomic.Int64
}

func newDesk(t *testing.T) *desk {
	t.Parallel()
	limits := mailLimit(50)
	limits["mail"] = throttle.Limit{Rates: limits["mail"].Rates, Breaker: new(false)}
	d := &desk{fleet: newFleet(t, redistest.Real(t).Client(t), limits, perTenant)}
	page := d.inspector.DashboardWithActions(func(*http.Request) (string, bool) { return "ops", !d.signedOut.Load() })
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Del("Sec-Fetch-Site") // a browser sends none over plain HTTP, except to localhost
		page.ServeHTTP(w, r)
		if r.Method == http.MethodPost {
			d.posts.Add(1)
		}
	}))
	t.Cleanup(site.Close)
	d.url = site.URL + "/admin/sluice"
	d.browser = browserAt(t, d.url)
	return d
}

func (d *desk) usage(key string) throttle.Usage {
	usage, err := d.cfg.Limiter.Usage(d.fleet.t.Context(), "mail", key)
	must(d.fleet.t, err)
	return usage
}

func (d *desk) count(state, key string) (n int) {
	for _, err := range d.inspector.Tasks(d.fleet.t.Context(), worker.TaskFilter{State: state, Key: key}) {
		must(d.fleet.t, err)
		n++
	}
	return n
}

func (b browser) fill(selector, text string) {
	b.t.Helper()
	evaluate[bool](b, fmt.Sprintf(`((field) => (field.focus(), field.select(), true))(document.querySelector(%q))`, selector))
	command(b, input.InsertText, input.InsertTextParams{Text: text})
}

func (b browser) key(key string) {
	b.t.Helper()
	b.do(chromedp.KeyEvent(key))
}

// awaitReadings lets the page draw itself twice.
func (b browser) awaitReadings() {
	b.t.Helper()
	for range 2 {
		before := b.text("#clock")
		b.await("#clock", "a later time", func(text string) bool { return text != before })
	}
}

func (b browser) wantLegible(what string) {
	b.t.Helper()
	for theme, width := range map[string]int64{"light": 1280, "dark": 360} {
		b.setTheme(theme)
		b.do(chromedp.EmulateViewport(width, 800))
		if faults := evaluate[legibility](b, legibleScript).Faults; len(faults) > 0 {
			b.t.Errorf("%s, %s, %d px: %q", what, theme, width, faults)
		}
		if size := evaluate[int](b, smallestControl); width == 360 && size < 44 {
			b.t.Errorf("%s: on a phone, a control is only %d px wide or high", what, size)
		}
	}
	b.setTheme("light")
	b.snapshot(what)
}

func TestATenantIsPausedAndSlowedFromTheKeyboard(t *testing.T) {
	d := newDesk(t)
	const tenant = `<b>"x"</b>`
	must(t, d.cfg.Limiter.Pause(t.Context(), "mail", "", 0))
	enqueue(t, d.rdb, payload{Tenant: tenant}, 3)
	d.work(1, succeed)
	d.press("td.key .manage")
	d.awaitText("#scope, #in-force > *", `mail / "<b>\"x\"</b>"|50/1s|as declared|the whole limit is paused`)

	d.fill("#rates", "2/s, 1,000/day")
	d.awaitReadings()
	if got := evaluate[string](d.browser, `document.activeElement.value`); got != "2/s, 1,000/day" {
		t.Errorf("after two readings, the field with the focus holds %q", got)
	}
	d.key("\r")
	d.awaitText("#in-force strong, #limit-result", "2/1s, 1000/1d|Changed. ")
	if own, other := d.usage(tenant), d.usage("acme"); len(own.Rates) != 2 || other.Live {
		t.Errorf("the tenant has %+v, and another %+v", own, other)
	}
	d.fill("#rates", "<i>fast</i>")
	d.key("\r")
	d.awaitPart("#limit-result .failed", `"<i>fast</i>" is not a rate`)
	d.awaitText("b, i", "")
	d.wantLegible("controls")
	d.press("#undo")
	d.awaitText("#in-force strong, #limit-result", "50/1s|Reset. ")

	d.fill("#pause-for", "1h")
	d.key("\r")
	d.awaitText("#limit-result", "Paused. ")
	enqueue(t, d.rdb, payload{Tenant: "acme"}, 5)
	d.awaitText("tbody tr:first-child .name", "acme")
	d.key(kb.Escape)
	d.awaitText("tr:has(:focus) .name", `"<b>\"x\"</b>"`)

	d.press(".limit header .manage")
	d.awaitText("#scope", "mail, all keys")
	d.press("#resume")
	d.awaitText("#limit-result", "Resumed. ")
	d.press("#close")
	d.awaitText("strong.backlog", "3")
	d.press(".pauses .manage")
	d.awaitPart("#in-force", "paused by an operator, until ")
	d.press("#resume")
	d.awaitText("strong.backlog", "0")

	d.signedOut.Store(true)
	d.press("#pause")
	d.awaitPart("#limit-result .failed", "You may not act here")
	d.do(chromedp.Navigate(d.url))
	d.awaitText("#link, #read-only:not([hidden]), .manage", "Live|Read-only")
	if pause := d.usage(tenant).Pause; pause != nil {
		t.Errorf("a user who was signed out made the pause %+v", pause)
	}
}

func TestDroppingAndSendingAgainAskFirst(t *testing.T) {
	d := newDesk(t)
	const words = "HTTP 422: <img src=x> <b>no such address</b>"
	const failedAndUnknown = "[data-state=failed], [data-state=unknown]"
	var mended atomic.Bool
	var done atomic.Int64
	d.work(4, func(_ context.Context, task *asynq.Task) error {
		switch {
		case mended.Load():
			done.Add(1)
			return nil
		case strings.Contains(string(task.Payload()), "silent"):
			return fmt.Errorf("%w: no answer (%w)", outcome.ErrUnknown, asynq.SkipRetry)
		}
		return errors.Join(errors.New(words), asynq.SkipRetry)
	})
	enqueue(t, d.rdb, payload{Tenant: "acme"}, 4)
	enqueue(t, d.rdb, payload{Tenant: "acme", Plan: "silent"}, 2)
	enqueue(t, d.rdb, payload{Tenant: longName}, 52)
	d.awaitText(".figure.failed strong", "58")
	mended.Store(true)
	d.press(".figure.failed .manage")
	d.awaitText("#scope, "+failedAndUnknown, "All tasks|Failed 56|Unknown 2")
	d.awaitCount("#tasks li", 50)
	d.awaitPart("#tasks li:first-child .words", words)
	d.awaitText("b, img", "")
	d.wantLegible("tasks")

	d.press(`#tasks .manage[data-scope*="acme"]`)
	d.awaitText("#scope, "+failedAndUnknown, "mail / acme|Failed 4|Unknown 2")
	for _, refusal := range []string{"\r", kb.Escape} {
		d.press(".all[data-act=drop]")
		d.awaitText("#question[open] h2, #question :focus", "Drop 4 failed tasks?|Cancel")
		d.key(refusal)
		d.awaitText("#question[open]", "")
	}
	d.press("li [data-act=drop]")
	d.awaitText("#question[open] h2", "Drop 1 failed task?")
	d.wantLegible("question")
	d.press("#yes")
	d.awaitText("#tasks-result, .state:focus", "Failed 3|Dropped 1 failed task. ")
	d.press(".all[data-act=retry]")
	d.awaitText(failedAndUnknown+", #tasks-result", "Failed 0|Unknown 2|Retried 3 failed tasks. ")

	d.press("[data-state=unknown]")
	d.press(".all[data-act=retry]")
	d.awaitText("#question[open] h2, #question :focus", "Send 2 unknown tasks again?|Cancel")
	if got := d.count("unknown", "acme"); got != 2 {
		t.Errorf("%d tasks are unknown before the user has answered", got)
	}
	d.press("#yes")
	d.await("#tasks-result", "5 tasks done", func(text string) bool { return text == "Retried 2 unknown tasks. " && done.Load() == 5 })
	if got := d.count("failed", ""); got != 52 {
		t.Errorf("the other tenant has %d failed tasks left of 52", got)
	}

	d.press("#close")
	d.search("idle")
	d.press(".foot.keys .manage")
	d.awaitText("#scope, #tasks", "mail / idle|No failed tasks.")
}

func TestDroppingATaskLeavesItsNamesakeInAnotherQueue(t *testing.T) {
	d := newDesk(t)
	for _, queue := range []string{"bulk", "default"} {
		_, err := asynq.NewClientFromRedisClient(d.rdb).Enqueue(asynq.NewTask("mail:send", nil), asynq.Queue(queue), asynq.TaskID("order-7"))
		must(t, err)
		must(t, asynq.NewInspectorFromRedisClient(d.rdb).ArchiveTask(queue, "order-7"))
	}
	d.press(".figure.failed .manage")
	d.awaitCount("#tasks li", 2)
	d.press(`li[data-name="default order-7"] [data-act=drop]`)
	d.press("#question[open] #yes")
	d.awaitText("[data-state=failed], #tasks-result", "Failed 1|Dropped 1 failed task. ")
	d.awaitCount(`li[data-name="bulk order-7"]`, 1)
}

func TestAnotherSiteCannotAct(t *testing.T) {
	d := newDesk(t)
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "<!doctype html><p>Another site")
	}))
	t.Cleanup(other.Close)
	post := fmt.Sprintf(`fetch(%q, {method: "POST", mode: "no-cors", credentials: "include", body: '{"action":"pause","limit":"mail"}'}), true`, d.url)
	page := browserAt(t, other.URL)
	evaluate[bool](page, post)
	page.await("p", "that its request was answered", func(string) bool { return d.posts.Load() == 1 })
	if pause := d.usage("").Pause; pause != nil {
		t.Errorf("another site made the pause %+v", pause)
	}
}
