package config

import (
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"
)

const withPolicies = `
tasks:
  plain: {url: "http://h"}
  sync:
    url: http://h
    expire: 10m
    merge: order.id
    ordered: customer
    hours: {from: 08:00, to: "20:00", days: mon-fri, timezone: "{{ zone }}"}
`

func TestPoliciesReadTheirValuesFromThePayload(t *testing.T) {
	c := mustParse(t, withPolicies)
	policies := c.Policies()
	equal(t, len(policies), 1)
	p, task := policies["sync"], asynq.NewTask("sync", []byte(`{"order": {"id": 7}, "customer": "acme", "zone": "Asia/Tokyo"}`))
	merge, _ := p.Merge(task)
	ordered, _ := p.Ordered(task)
	zone, _ := p.Hours.TimezoneOf(task)
	equal(t, p.Expire, 10*time.Minute)
	equal(t, []string{merge, ordered, p.Hours.From, p.Hours.To, p.Hours.Days, p.Hours.Timezone, zone}, []string{"7", "acme", "08:00", "20:00", "mon-fri", "", "Asia/Tokyo"})
	equal(t, c.Tasks["sync"].Paths(), []string{"customer", "order.id", "zone"})
}

func TestAPayloadThatAPolicyCannotReadIsRefused(t *testing.T) {
	task := mustParse(t, withPolicies).Tasks["sync"]
	for payload, want := range map[string]string{
		`{"customer": 1, "zone": "UTC"}`:                      `merge: field "order.id" is missing`,
		`{"order": {"id": 1}, "customer": "", "zone": "UTC"}`: `ordered: field "customer" is empty`,
		`{"order": {"id": 1}, "customer": 1}`:                 `hours: timezone: field "zone" is missing`,
		`{"order": {"id": 1}, "customer": 1, "zone": "Mars"}`: `hours: timezone: "Mars" is not a time zone`,
	} {
		if _, err := task.Check([]byte(payload)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", payload, err, want)
		}
	}
}

func TestABadPolicyIsNamedByItsLine(t *testing.T) {
	for settings, want := range map[string]string{
		"expire: 0":          "4: tasks.t.expire: must be at least",
		"merge: '{{id}}'":    "4: tasks.t.merge: must be a bare path",
		"ordered:":           "4: tasks.t.ordered: has no value",
		"hours: 9-17":        "4: tasks.t.hours: must be a mapping",
		"hours: {}":          "4: tasks.t.hours: needs from, to or days",
		"hours: {from: 8am}": `4: tasks.t.hours.from: "8am" is not a time of day`,
		"hours:\n      from: '08:00'\n      to: '08:00'":           "6: tasks.t.hours.to: is the same time",
		"hours:\n      from: '08:00'\n      days: weekdays":        `6: tasks.t.hours.days: "weekdays" is not a day`,
		"hours:\n      days: sat\n      timezone: Europe/Pariss":   `6: tasks.t.hours.timezone: "Europe/Pariss" is not a time zone`,
		"hours:\n      days: sat\n      timezone: 'Europe/{{at}}'": "6: tasks.t.hours.timezone: a placeholder here stands alone",
		"merge: id\nschedules:\n  s: {cron: '@daily', task: t}":    `6: schedules.s.payload: merge: field "id" is missing`,
	} {
		_, err := parse("tasks:\n  t:\n    url: http://h\n    " + settings)
		if err == nil || !strings.HasPrefix(err.Error(), "c.yaml:"+want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s: got %v, want %s", settings, err, want)
		}
	}
}
