package config

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/throttle"
)

func TestDaysAndFractionsAreAccepted(t *testing.T) {
	c := mustParse(t, `
limits: {a: {rate: 0.5/s, max_pause: 1d}}
tasks: {t: {url: "http://h", limits: a, retention: 1 week, replies: [{status: 402, then: wait, for: 2d}, {status: 403, then: wait, for: 0.seconds}]}}`)
	equal(t, c.Limits["a"], throttle.Limit{Rates: []throttle.Rate{{Count: 1, Per: 2 * time.Second}}, MaxPause: 24 * time.Hour})
	equal(t, c.Tasks["t"].Retention, 7*24*time.Hour)
	equal(t, c.Tasks["t"].Replies[0].For, "2d")
	equal(t, c.Tasks["t"].Replies[1].For, "0.seconds")
}

func TestADefaultStandsForAnUnsetOrEmptyVariable(t *testing.T) {
	c := mustParse(t, `
tasks: {t: {url: "${UNSET:-http://h/{{0}}}", headers: {A: "${UNSET:-sk-default}"}}}
schedules:
  s: {cron: "@daily", task: t, payload: ["${UNSET:-a:-b}", "${EMPTY:-1}", "${SLOTS:-1}", "${UNSET:-}", "$${A:-b}"]}`)
	equal(t, string(c.Schedules["s"].PayloadAt(time.Time{})), `["a:-b","1","7","","${A:-b}"]`)
	equal(t, c.Tasks["t"].Secrets.Hide("bad key sk-default"), "bad key ${UNSET}")
	if _, err := parse("log: {level: ${L:-info}}"); !strings.Contains(fmt.Sprint(err), "needs quotes") {
		t.Errorf("got %v, want advice to quote the variable", err)
	}
}

func TestEachFaultIsReportedOnceAndNothingThatFollowsFromIt(t *testing.T) {
	const uses = "\ntasks: {t: {url: 'http://h', limits: a}}"
	const runs = "\nschedules: {s: {cron: '@daily', task: t}}"
	for text, want := range map[string]string{
		"tasks: {t: {url: 'http://h', timeout: 5}}\nlimits: {a: {rate: x}}\nconcurrency: 0": "tasks.t.timeout limits.a.rate concurrency",
		"limits: {a: {rate: 1/s, margin: 2h, burst: 2, tiers: {x: {}, y: {}}}}":             "limits.a.margin limits.a.tiers.x limits.a.tiers.y",
		"limits: {a: {rate: 1/s, margin: 5, burst: 2}}":                                     "limits.a.margin limits.a.burst",
		"limits: {a: {rate: x, margin: 2h}}":                                                "limits.a.rate limits.a.margin",
		"limits: {a: {rate: 1/s, window: buckt, burst: 2}}":                                 "limits.a.window",
		"limits: {a: {rate: 1/s, tiers: {x: {rate: y}}}}":                                   "limits.a.tiers.x.rate",
		"limits: {a: {rtae: 1/s}}" + uses:                                                   "limits.a.rtae",
		"limits: {a: 1/s}" + uses:                                                           "limits.a",
		"limts: {a: {rate: 1/s}}" + uses:                                                    "limts",
		"tasks: {t: {url: 'http://h', limits: {namw: a}}}":                                  "tasks.t.limits.namw",
		"tasks: {t: {url: 'http://h', limits: {name: a, key: $.x}}}":                        "tasks.t.limits.key tasks.t.limits",
		"tasks: {t: {ulr: 'http://h'}}" + runs:                                              "tasks.t.ulr",
		"tasks: {t: {url: '${UNSET}/{{id}}'}}" + runs:                                       "tasks.t.url",
		"tasks: [t]" + runs:                                                                 "tasks",
		"tasks: {t: &t {url: 'http://h', timeout: 5}, u: {<<: *t}}":                         "tasks.t.timeout",
		"queues: {default: x}\ntasks: {t: {url: 'http://h'}}":                               "queues.default",
		"rediss: redis://h\nlimits_redis: redis://h":                                        "rediss",
		"schedules: {s: {cron: x, timezone: y, task: z}}":                                   "schedules.s.timezone schedules.s.cron schedules.s.task",
	} {
		_, err := parse(text)
		faults, _ := errors.AsType[Faults](err)
		if only, ok := errors.AsType[*Error](err); ok {
			faults = Faults{only}
		}
		var fields []string
		for _, fault := range faults {
			fields = append(fields, fault.Field)
		}
		if strings.Join(fields, " ") != want {
			t.Errorf("%s\ngot  %v\nwant faults at %s", text, err, want)
		}
	}
}

func TestAFloodOfFaultsIsCutShort(t *testing.T) {
	_, err := parse("limits: {a: {rate: [" + strings.Repeat("x,", 5000) + "]}}")
	faults, _ := errors.AsType[Faults](err)
	equal(t, len(faults), maxFaults+1)
}

func TestLikelyMistakesAreRefusedWithTheirCure(t *testing.T) {
	const limit = "limits:\n  a:\n    rate: 50/s\n"
	const task = "tasks:\n  t:\n    url: http://h\n"
	const schedule = task + "schedules:\n  s:\n    task: t\n"
	for _, c := range []struct{ text, place, says string }{
		{limit + "    margin: 50s", ":4: limits.a.margin", "such as 50ms"},
		{limit + "    margin: 1s", ":4: limits.a.margin", "only 50 in each 2s"},
		{"limits: {a: {rate: 1/h, margin: 50s, tiers: {pro: {rate: 1/s}}}}", ":1: limits.a.margin", "only 1 in each 51s"},
		{"limits: {a: {rate: 2.5/s, window: fixed}}", ":1: limits.a.rate", "3/1200ms"},
		{"limits: {a: {rate: {rate: 2.5/s, window: fixed}}}", ":1: limits.a.rate.rate", "window: sliding"},
		{"limits: {a: {rate: 1/s, window: fixed, overrides: {k: {rate: 2.5/s}}}}", ":1: limits.a.overrides.k.rate", "whole number"},
		{limit + task, ":5: tasks.t", "limits: [a], or limits: []"},
		{limit + "  b: {rate: 1/s}\n" + task + "  u: {url: 'http://h', limits: a}", ":6: tasks.t", "limits: [b]"},
		{"limits: {a: {rate: 1/s, tiers: {pro: {rate: 9/s}}}}\n" + task + "    limits: {name: a, key: tenant}", ":5: tasks.t.limits", "tier: plan"},
		{task + "    headers: {A: $S3_KEY}", ":4: tasks.t.headers.A", "write ${S3_KEY}"},
		{task + "    method: PSOT", ":4: tasks.t.method", "did you mean POST?"},
		{task + "    replies: {field: 'errors[*].code', then: fail}", ":4: tasks.t.replies.field", "errors.0.code"},
		{task + "    headers: {A: Bearer $TOKEN}", ":4: tasks.t.headers.A", "write ${TOKEN}"},
		{task + "    headers: {A: a%SLOTS%}", ":4: tasks.t.headers.A", "write ${SLOTS}, or ${%}"},
		{task + "    body: {n: 'use $SLOTS slots'}", ":4: tasks.t.body.n", "write ${SLOTS}, or ${$}"},
		{task + "    body: {n: $(SLOTS)}", ":4: tasks.t.body.n", "write ${SLOTS}"},
		{"redis: {url: 'redis://h', password: '$env:SECRET'}", ":1: redis.password", "write ${SECRET}"},
		{task + "    headers: {idempotency-key: '${SECRET}'}", ":4: tasks.t.headers.idempotency-key", `write "{{task.id}}"`},
		{task + "    headers: {X-Idempotency-Key: '{{{{id}}'}", ":4: tasks.t.headers.X-Idempotency-Key", "only the first"},
		{task + "    headers: {host: '{{shop}}.example.com'}", ":4: tasks.t.headers.host", "never chooses the host"},
		{schedule + "    cron: 0/5 * * * ? *", ":7: schedules.s.cron", `write "0/5 * * * *"`},
		{schedule + "    cron: '@daily'\n    payload: {day: '{{today}}'}", ":8: schedules.s.payload", "{{tick}}"},
		{schedule + "    cron: '@daily'\n    payload: {day: {{tick}}}", ":8: schedules.s.payload.day", "in quotes"},
		{"token: " + secret, ":1: token", "at least 16"},
		{"token: ''", ":1: token", "empty"},
	} {
		_, err := parse(c.text)
		got := fmt.Sprint(err)
		if strings.Contains(got, "\n") || !strings.HasPrefix(got, "c.yaml"+c.place+": ") || !strings.Contains(got, c.says) || strings.Contains(got, secret) {
			t.Errorf("%q\ngot  %s\nwant c.yaml%s: …%s…", c.text, got, c.place, c.says)
		}
	}
}

func TestWhatOnlyLooksLikeAMistakeLoads(t *testing.T) {
	c := mustParse(t, `
limits:
  a: {rate: [0.5/s, {rate: 100/day, window: fixed}], margin: 1s}
  shared: {rate: 10/s, reserve: 20%, tiers: {pro: {weight: 2}}}
  elsewhere: {rate: {rate: 2.5/s, window: sliding}, window: fixed}
tasks:
  t: {url: "http://h/%C3%A9?$filter=a&ids[0]=1", method: propfind, body: '[a,b.#(c==1).d,e.[0]]', limits: [a, shared]}
  u: {url: "http://h", limits: []}
schedules:
  s: {cron: "0 0 12 * * ?", task: u, payload: "$5 in $USD, pa$$SLOTS, 5%off%, ${$}SLOTS ${%}SLOTS% {{{{name}}"}`)
	equal(t, c.Tasks["t"].Method, "PROPFIND")
	equal(t, string(c.Schedules["s"].PayloadAt(time.Time{})), "$5 in $USD, pa$$SLOTS, 5%off%, $SLOTS %SLOTS% {{name}}")
	mustParse(t, "limits: {a: {rate: 1/s}}\ntasks: {t: {url: 'http://h', limits: a}, u: {url: 'http://h'}}")
}

func TestAnIndexInBracketsIsReadAsMeantInAReply(t *testing.T) {
	for written, want := range map[string]string{
		`errors[0].code`: "errors.0.code", `[0].code`: "0.code", `a["b"][1]`: "a.b.1",
		`errors.#(text=="a[0]")`: `errors.#(text=="a[0]")`, `a\[0\]`: `a\[0\]`, `[a,b]`: `[a,b]`,
	} {
		task := mustParse(t, configWithTask(fmt.Sprintf("limits: {name: l, settle: '%s'}, replies: {field: '%[1]s', then: wait, for: '%[1]s'}", written))).Tasks["t"]
		equal(t, []string{task.Replies[0].Field, task.Replies[0].For, task.Limits[0].Settle}, []string{want, want, want})
	}
}

func TestTheTokensVariableIsAFaultOnlyForWhoeverListens(t *testing.T) {
	for written, want := range map[string]string{"${UNSET}": "is not set", "${EMPTY}": "is empty", "${SECRET}": "at least 16", "${file:gone}": "cannot be read"} {
		c := mustParse(t, "token: "+written)
		if got := fmt.Sprint(c.TokenFault); !strings.HasPrefix(got, "c.yaml:1: token: ") || !strings.Contains(got, want) || strings.Contains(got, secret) {
			t.Errorf("%s: got %s, want %s", written, got, want)
		}
		if len(c.Token) < minTokenLength {
			t.Errorf("%s: a listener would have the token %q", written, c.Token)
		}
	}
	c := mustParse(t, "token: ${SECRET}-012345678")
	equal(t, c.TokenFault, nil)
	equal(t, c.Token, secret+"-012345678")
}

func TestTickInAPayloadIsItsTimeInTheSchedulesZone(t *testing.T) {
	tick := time.Date(2027, 7, 1, 5, 0, 0, 0, time.UTC)
	for settings, want := range map[string]string{
		`cron: "@daily", timezone: Europe/Berlin, payload: {until: "{{tick}}", s: ["at {{ tick }}!"]}`: `{"until":"2027-07-01T07:00:00+02:00","s":["at 2027-07-01T07:00:00+02:00!"]}`,
		`cron: "CRON_TZ=America/New_York @daily", payload: '{"a":{"b":"{{tick}}"}}'`:                   `{"a":{"b":"2027-07-01T01:00:00-04:00"}}`,
		`cron: "@daily", payload: "{{tick}}"`:                                                          "2027-07-01T05:00:00Z",
		`cron: "@daily", payload: ["${BRACES}"]`:                                                       `["` + braces + `"]`,
		`cron: "@daily"`:                                                                               "{}",
	} {
		s := mustParse(t, "tasks: {t: {url: 'http://h'}}\nschedules: {s: {task: t, "+settings+"}}").Schedules["s"]
		equal(t, string(s.PayloadAt(tick)), want)
	}
}
