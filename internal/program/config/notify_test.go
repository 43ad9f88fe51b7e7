package config

import (
	"strings"
	"testing"
)

func TestAScheduleNotifiesOnlyATaskThatCanTakeItsSummary(t *testing.T) {
	const text = `
limits: {api: {rate: 1/s}}
tasks:
  job: {url: "http://h", limits: []}
  report: {url: "http://h/{{schedule}}/{{state}}?failed={{failed}}", limits: {name: api, key: schedule}}
  elsewhere: {url: "http://h", queue: slow, limits: []}
  keyed: {url: "http://h", limits: {name: api, key: tenant}}
  filled: {url: "http://h/{{user}}", limits: []}
schedules:
  s: {cron: "@daily", task: job, notify: `
	equal(t, mustParse(t, text+"report}").Schedules["s"].Notify.Type(), "report")
	for notify, says := range map[string]string{
		"reprot":    `no task "reprot"`,
		"elsewhere": `give it the queue of "job"`,
		"keyed":     `"tenant" is missing`,
		"filled":    `"user" is missing`,
		"[report]":  "",
	} {
		if _, err := parse(text + notify + "}"); err == nil || !strings.Contains(err.Error(), "schedules.s.notify") || !strings.Contains(err.Error(), says) {
			t.Errorf("notify: %s gives %v, want %q", notify, err, says)
		}
	}
}

func TestATaskNotifiesOnlyATaskThatCanFollowIt(t *testing.T) {
	const text = `
limits: {api: {rate: 1/s}}
tasks:
  report: {url: "http://h/{{state}}/{{payload.user}}", limits: {name: api, key: payload.shop}, retries: 3, queue: q}
  elsewhere: {url: "http://h", limits: []}
  keyed: {url: "http://h", limits: {name: api, key: shop}, queue: q}
  back: {url: "http://h", limits: [], notify: job, queue: q}
  job: {url: "http://h", limits: [], queue: q, notify: `
	c := mustParse(t, text+"report}")
	equal(t, c.Policies()["job"].Notify.Type(), "report")
	equal(t, c.Tasks["job"].Notify.MaxRetry, 3)
	for notify, says := range map[string]string{
		"reprot":    `no task "reprot"`,
		"elsewhere": `give it the queue of "job"`,
		"keyed":     "write payload.shop",
		"job":       "job notifies job",
		"back":      "job notifies back notifies job",
		"[report]":  "must be a single value",
	} {
		if _, err := parse(text + notify + "}"); err == nil || !strings.Contains(err.Error(), "tasks.job.notify") || !strings.Contains(err.Error(), says) {
			t.Errorf("notify: %s gives %v, want %q", notify, err, says)
		}
	}
}
