package config

import (
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/sluice/sluice/internal/program/httptask"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/throttle"
)

const (
	secret = "hunter2"
	braces = "hush{{id}}{{{task.id}}{{"
)

func parse(text string) (*Config, error) {
	env := map[string]string{"SECRET": secret, "SLOTS": "7", "YAML": "a: [b\n#c", "EMPTY": "", "BRACES": braces, "PROMPT": "Say {{id}}"}
	return Parse("c.yaml", []byte(text), func(name string) (string, bool) {
		content, ok := env[name]
		return content, ok
	})
}

func mustParse(t *testing.T, text string) *Config {
	t.Helper()
	c, err := parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

const full = `
redis: redis://127.0.0.1:6379/2
prefix: app
concurrency: ${SLOTS}
queues: {default: 1, bulk: 3}
listen: 127.0.0.1:8080
log: {format: json, level: DEBUG}
limits:
  mail:
    rate:
      - 200 / 10m
      - {rate: 5/s, window: bucket, burst: 2}
      - {rate: 1000/day, window: fixed, timezone: America/Los_Angeles}
    margin: 50ms
    concurrency: 5
    max_pause: 10m
    adapt: false
    breaker: true
    overrides:
      007: {rate: 100/min, concurrency: 9}
  tokens: {rate: 9000/min, unit: tokens}
tasks:
  mail:send: &send
    url: https://api.example.com/send
    headers: {authorization: "Bearer ${SECRET}"}
    limits:
      - {name: mail, key: tenant, cost: 2}
      - {name: tokens, cost: recipients.#, settle: usage.total, pushback: true}
    replies:
      - {status: 200, field: error, equals: ratelimited, then: wait, for: retry_in}
      - {field: ok, equals: False, then: fail}
      - {field: result, equals: null, then: retry, for: 30s}
      - {header: X-State, contains: duplicate, then: done}
  mail:bulk:
    <<: *send
    method: put
    limits: mail
    queue: bulk
    retries: 0
    timeout: 1500ms
    retention: 1h
schedules:
  digest: {cron: "0 7 * * 1-5", timezone: Europe/Berlin, task: mail:send, payload: {tenant: acme, recipients: [a@example.com]}}
  nightly: {cron: "@daily", task: mail:bulk, file: lines.jsonl, missed: skip, overlap: allow}
`

func TestEveryField(t *testing.T) {
	c := mustParse(t, full)
	equal(t, fmt.Sprintln(c.Redis, c.Prefix, c.Concurrency, c.Queues, c.Listen, c.LogJSON, c.LogLevel),
		"127.0.0.1:6379, database 2 app 7 map[bulk:3 default:1] 127.0.0.1:8080 true DEBUG\n")
	equal(t, c.Limits["mail"], throttle.Limit{
		Rates: []throttle.Rate{
			{Count: 200, Per: 10 * time.Minute},
			{Count: 5, Per: time.Second, Window: throttle.Bucket, Burst: 2},
			{Count: 1000, Per: 24 * time.Hour, Window: throttle.Fixed, Timezone: "America/Los_Angeles"},
		},
		Margin: 50 * time.Millisecond, Concurrency: 5, MaxPause: 10 * time.Minute, Adapt: new(false), Breaker: new(true),
		Overrides: map[string]throttle.Override{"007": {Rates: []throttle.Rate{{Count: 100, Per: time.Minute}}, Concurrency: 9}},
	})
	equal(t, c.Limits["tokens"].Unit, "tokens")
	equal(t, []*bool{c.Limits["tokens"].Adapt, c.Limits["tokens"].Breaker}, []*bool{nil, nil})

	send, bulk := c.Tasks["mail:send"], c.Tasks["mail:bulk"]
	equal(t, send.Limits, []httptask.Limit{
		{Name: "mail", Key: "tenant", FixedCost: 2},
		{Name: "tokens", Cost: "recipients.#", Settle: "usage.total", Pushback: true},
	})
	equal(t, send.Replies, []throttle.Reply{
		{Status: 200, Field: "error", Equals: "ratelimited", Then: throttle.ActionWait, For: "retry_in"},
		{Field: "ok", Equals: "false", Then: throttle.ActionFail},
		{Field: "result", Equals: "null", Then: throttle.ActionRetry, For: "30s"},
		{Header: "X-State", Contains: "duplicate", Then: throttle.ActionDone},
	})
	equal(t, fmt.Sprintln(send.Method, send.Timeout, bulk.Method, bulk.Timeout), "POST 10m0s PUT 1.5s\n")
	equal(t, bulk.Headers, map[string]string{"Authorization": "Bearer " + secret})
	equal(t, bulk.Limits, []httptask.Limit{{Name: "mail"}})
	equal(t, fmt.Sprint(bulk.Options), `[Queue("bulk") Retention(1h0m0s) MaxRetry(0) Timeout(20m1.5s)]`)

	digest, nightly := c.Schedules["digest"], c.Schedules["nightly"]
	equal(t, string(digest.PayloadAt(time.Time{})), `{"tenant":"acme","recipients":["a@example.com"]}`)
	equal(t, digest.Spec.Next(time.Date(2027, 1, 2, 0, 0, 0, 0, time.UTC)).UTC(), time.Date(2027, 1, 4, 6, 0, 0, 0, time.UTC))
	equal(t, nightly.File, "lines.jsonl")
	equal(t, []scheduler.Missed{digest.Missed, nightly.Missed}, []scheduler.Missed{scheduler.RunLatest, scheduler.SkipMissed})
	equal(t, []scheduler.Overlap{digest.Overlap, nightly.Overlap}, []scheduler.Overlap{scheduler.SkipOverlap, scheduler.AllowOverlap})
}

func TestTiersWeightsReserveAndMode(t *testing.T) {
	c := mustParse(t, `
limits:
  mail:
    rate: 10/s
    reserve: 20 %
    mode: Observe
    tiers:
      pro: {rate: 50/s, weight: 4, reserve: 12.5%}
      free: {rate: 1/s, weight: 0.5, reserve: 0}
    overrides:
      acme: {weight: 10}
tasks:
  send: {url: "http://h", limits: {name: mail, key: tenant, tier: plan, urgent: true}}
schedules:
  keyless: {cron: "@daily", task: send}`)
	perSecond := func(count int64) []throttle.Rate { return []throttle.Rate{{Count: count, Per: time.Second}} }
	equal(t, c.Limits["mail"], throttle.Limit{
		Rates: perSecond(10), Reserve: 0.2, Mode: throttle.Observe,
		Tiers: map[string]throttle.Override{
			"pro":  {Rates: perSecond(50), Weight: 4, Reserve: new(0.125)},
			"free": {Rates: perSecond(1), Weight: 0.5, Reserve: new(0.0)},
		},
		Overrides: map[string]throttle.Override{"acme": {Weight: 10}},
	})
	equal(t, c.Tasks["send"].Limits, []httptask.Limit{{Name: "mail", Key: "tenant", Tier: "plan", Urgent: true}})
}

func TestDefaults(t *testing.T) {
	c := mustParse(t, "tasks: {a: {url: 'http://h'}, b: {url: 'http://h', queue: slow}}")
	equal(t, c.Redis, nil)
	equal(t, c.Concurrency, 20)
	equal(t, c.LogLevel, slog.LevelInfo)
	equal(t, c.Queues, map[string]int{"default": 1, "slow": 1})
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	want := mustParse(t, full)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(full)
	if err != nil {
		t.Fatal(err)
	}
	for _, text := range []string{"\ufeff" + full, strings.ReplaceAll(full, "\n", "\r\n"), "---" + full + "---\n", utf16} {
		got := mustParse(t, text)
		equal(t, got.Limits, want.Limits)
		equal(t, got.Tasks, want.Tasks)
	}
}

func TestVariablesAreTextNotYAML(t *testing.T) {
	c := mustParse(t, `# ${UNSET} in a comment is not read
tasks: {t: {url: "http://h"}}
schedules:
  s: {cron: "@daily", task: t, payload: {v: "${YAML}", escaped: "$${SECRET} $5", empty: "${EMPTY}"}}`)
	equal(t, string(c.Schedules["s"].PayloadAt(time.Time{})), `{"v":"a: [b\n#c","escaped":"${SECRET} $5","empty":""}`)
}

func TestPayloadKeepsWhatWasWritten(t *testing.T) {
	for payload, want := range map[string]string{
		`{zip: 01234, phone: +4930, day: 2027-01-02, no: no, id: 12345678901234567890123}`: `{"zip":"01234","phone":"+4930","day":"2027-01-02","no":"no","id":12345678901234567890123}`,
		`[1.50, "1", True, ~, {}]`: `[1.50,"1",true,null,{}]`,
		`'{"raw": 1}'`:             `{"raw": 1}`,
	} {
		c := mustParse(t, "tasks: {t: {url: 'http://h'}}\nschedules: {s: {cron: '@daily', task: t, payload: "+payload+"}}")
		equal(t, string(c.Schedules["s"].PayloadAt(time.Time{})), want)
	}
}

func TestFaultsNameLineAndFieldAndNoSecret(t *testing.T) {
	const limit = "limits:\n  a:\n    rate: 1/s\n"
	const task = limit + "tasks:\n  t:\n    url: http://h\n"
	const reply = task + "    replies:\n      - {status: 404, then: done}\n      - then: wait\n"
	const schedule = task + "    limits: {name: a, key: tenant}\nschedules:\n  s:\n    task: t\n"
	for _, c := range []struct{ text, place, says string }{
		{"# nothing", "", "empty"},
		{"- a", ":1", "mapping"},
		{"a: [1\nb: 2", ":2", "not valid YAML"},
		{"a:\n\tb: 2", ":2", "line 2 is indented with a tab"},
		{"a:\u00a01\nb: 2", ":2", "line 1 has a no-break space"},
		{"```yaml\nprefix: a\n```", ":1", "Markdown fence"},
		{"prefix: a\n---\nprefix: b", ":2", "second YAML document"},
		{"\r\n# note\r\nlimts: {}", ":3: limts", "unknown key"},
		{"prefix: a\nprefix: b", ":2: prefix", "line 1"},
		{"prefix: a{b}", ":1: prefix", "letters"},
		{"prefix: ${UNSET}", ":1: prefix", "${UNSET} is not set"},
		{"prefix: ${A:-${B}}", ":1: prefix", "${NAME}"},
		{"prefix:", ":1: prefix", "no value"},
		{"concurrency: 0", ":1: concurrency", "from 1"},
		{"listen: 8080", ":1: listen", "host:port"},
		{"log: {level: loud}", ":1: log.level", "debug, info"},
		{"redis: localhost:6379", ":1: redis", "redis://"},
		{"redis: redis://:" + secret + "/x@h", ":1: redis", "password key"},
		{"redis: redis://:12/" + secret + "@h", ":1: redis", "password key"},
		{"redis: redis://:12#" + secret + "@h", ":1: redis", "password key"},
		{"redis: redis://:" + secret + "@h/x", ":1: redis", "database"},
		{"redis: {password: a}", ":1: redis", "exactly one"},
		{"redis: {cluster: 'h:1', db: 3}", ":1: redis.db", "only database 0"},
		{"redis: {sentinel: {addrs: 'h:1'}}", ":1: redis.sentinel.master", "required"},
		{"redis: {url: 'redis://h', tls: {ca: missing.pem}}", ":1: redis.tls.ca", "missing.pem"},
		{"limits_redis: redis://h", ":1: limits_redis", "needs redis"},
		{"limits:\n  a b: {rate: 1/s}", ":2: limits.a b", "a name is"},
		{"limits:\n  a: {}", ":2: limits.a", "rate"},
		{"limits:\n  a:\n    rate:\n      - 1/s\n      - 0/m", ":5: limits.a.rate[1]", "0"},
		{"limits:\n  a:\n    rate: ${SECRET}", ":3: limits.a.rate", "${SECRET}"},
		{limit + "    margin: 50", ":4: limits.a.margin", "50ms"},
		{limit + "    concurrency: 0", ":4: limits.a.concurrency", "from 1"},
		{limit + "    burst: 5", ":4: limits.a.burst", "bucket"},
		{"limits:\n  a:\n    rate: 1/day\n    window: fixed\n    timezone: Mars/Base", ":5: limits.a.timezone", "Mars/Base"},
		{limit + "    overrides:\n      k: {}", ":5: limits.a.overrides.k", ""},
		{limit + "    adapt: maybe", ":4: limits.a.adapt", "true, false"},
		{limit + "    breaker: 5", ":4: limits.a.breaker", "true, false"},
		{task + "    replies: [fail]", ":7: tasks.t.replies[0]", "mapping"},
		{task + "    replies: {status: 404}", ":7: tasks.t.replies.then", "required"},
		{task + "    replies: {status: 404, then: skip}", ":7: tasks.t.replies.then", "done, retry, fail, wait"},
		{task + "    replies: {status: 404, then: fail, for: 1s}", ":7: tasks.t.replies.for", "only wait"},
		{reply, ":9: tasks.t.replies[1].status", "needs a status, a field or a header"},
		{reply + "        status: 4xx", ":10: tasks.t.replies[1].status", "100 to 599"},
		{reply + "        equals: a", ":10: tasks.t.replies[1].equals", "a field or a header"},
		{reply + "        field: $.ok", ":10: tasks.t.replies[1].field", "bare path"},
		{reply + "        header: ${SECRET} x", ":10: tasks.t.replies[1].header", "${SECRET}"},
		{reply + "        field: a\n        header: B", ":11: tasks.t.replies[1].header", "not both"},
		{reply + "        field: a\n        equals:", ":11: tasks.t.replies[1].equals", "no value"},
		{reply + "        field: a\n        equals: ''", ":11: tasks.t.replies[1].equals", "empty"},
		{reply + "        status: 409\n        for: 30", ":11: tasks.t.replies[1].for", "30s"},
		{limit + "    mode: dry", ":4: limits.a.mode", "enforce, observe"},
		{limit + "    reserve: 20", ":4: limits.a.reserve", "such as 20%"},
		{limit + "    reserve: 0.2", ":4: limits.a.reserve", "such as 20%"},
		{limit + "    reserve: 100%", ":4: limits.a.reserve", "below 100%"},
		{limit + "    reserve: -5%", ":4: limits.a.reserve", "at least 0%"},
		{limit + "    reserve: NaN%", ":4: limits.a.reserve", "at least 0%"},
		{limit + "    reserve: 20%", ":4: limits.a.reserve", "whole"},
		{limit + "    tiers:\n      pro:\n        weight: 0", ":6: limits.a.tiers.pro.weight", "from 0.01 to 1000"},
		{limit + "    tiers:\n      pro:\n        weight: NaN", ":6: limits.a.tiers.pro.weight", "from 0.01 to 1000"},
		{limit + "    overrides:\n      acme:\n        weight: 1001", ":6: limits.a.overrides.acme.weight", "from 0.01 to 1000"},
		{limit + "    tiers:\n      pro:\n        rate: 3/s\n        reserve: 1%", ":7: limits.a.tiers.pro.reserve", "whole"},
		{limit + "    tiers:\n      pro: {mode: observe}", ":5: limits.a.tiers.pro.mode", "unknown key"},
		{limit + "    tiers:\n      " + strings.Repeat("x", 65) + ": {weight: 2}", ":4: limits.a.tiers", "64"},
		{"limits:\n  a:\n    rate: 10/s\n    reserve: 20%\n    tiers:\n      free: {rate: 1/s}", ":6: limits.a.tiers.free", "reserve"},
		{task + "    limits: {name: a, urgent: soon}", ":7: tasks.t.limits.urgent", "true, false"},
		{"tasks:\n  t: {}", ":2: tasks.t.url", "required"},
		{"tasks:\n  t*: {url: 'http://h'}", ":2: tasks.t*", "pattern"},
		{"tasks:\n  t: {url: 'http://{{h}}/" + secret + "'}", ":2: tasks.t.url", "host"},
		{"queues: {other: 1}\n" + task, ":6: tasks.t.queue", "no worker"},
		{task + "    headers: {A: \"" + secret + "\\nb\"}", ":7: tasks.t.headers.A", "line break"},
		{task + "    headers: {A: '" + secret + "{{id'}", ":7: tasks.t.headers.A", "{{field}}"},
		{task + "    headers:\n      A: {{task.id}}", ":8: tasks.t.headers.A", "quotes"},
		{task + "    headers: {A: b, a: c}", ":7: tasks.t.headers.a", "already set"},
		{task + "    limits: [a, b]", ":7: tasks.t.limits[1]", `no limit "b"`},
		{task + "    limits: {name: a, cost: -1}", ":7: tasks.t.limits.cost", "from 1"},
		{task + "    limits: {name: a, key: ''}", ":7: tasks.t.limits.key", "empty"},
		{task + "    limits: {name: a, key: $.id}", ":7: tasks.t.limits.key", "bare path"},
		{task + "    \"\\e[2J\": 1", `:7: tasks.t.\x1b[2J`, "unknown key"},
		{schedule + "    cron: 0 0 30 2 *\n    file: f", ":11: schedules.s.cron", ""},
		{schedule + "    cron: '@daily'\n    timezone: Mars/Base\n    file: f", ":12: schedules.s.timezone", "Mars/Base"},
		{schedule + "    cron: '@daily'\n    payload: {}", ":12: schedules.s.payload", `"tenant" is missing`},
		{schedule + "    cron: '@daily'\n    payload: {}\n    file: f", ":13: schedules.s.file", "not both"},
	} {
		_, err := parse(c.text)
		got := fmt.Sprint(err)
		if strings.Contains(got, "\n") || !strings.HasPrefix(got, "c.yaml"+c.place+": ") || !strings.Contains(got, c.says) || strings.Contains(got, secret) {
			t.Errorf("%q\ngot  %s\nwant c.yaml%s: …%s…", c.text, got, c.place, c.says)
		}
	}
}

func TestFilesThatWouldExhaustMemoryAreRefused(t *testing.T) {
	doubling := func(first, next string) string {
		text := "a0: &a0 " + first + "\n"
		for i := range 20 {
			text += fmt.Sprintf("a%d: &a%[1]d "+next+"\n", i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), 9))
		}
		return text
	}
	for name, text := range map[string]string{
		"aliases":     doubling("[x]", "[%s]"),
		"merges":      doubling("{x: y}", "{<<: [%s]}"),
		"a long text": "a: &a " + strings.Repeat("x", 500_000) + "\nb: [" + strings.Repeat("*a,", 1000) + "]",
		"a cycle":     "a: &a [*a]",
		"depth":       strings.Repeat("[", 500_000),
		"size":        strings.Repeat("#\n", maxFileBytes),
	} {
		_, err := parse(text)
		if fault, ok := errors.AsType[*Error](err); !ok || fault.Field != "" {
			t.Errorf("%s: got %v, want it refused before any field is read", name, err)
		}
	}
}

func TestThousandsOfOverrides(t *testing.T) {
	var text strings.Builder
	text.WriteString("limits:\n  a:\n    rate: 1/s\n    overrides:\n")
	for i := range 20_000 {
		fmt.Fprintf(&text, "      tenant-%d: {rate: [5/s, 100/min]}\n", i)
	}
	overrides := mustParse(t, text.String()).Limits["a"].Overrides
	equal(t, len(overrides), 20_000)
}
