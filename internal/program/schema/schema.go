// Package schema declares the config's keys, with their choices and bounds.
// Package config reads a file by these declarations, and editors get them as a JSON Schema.
//
// The JSON Schema accepts every file that package config accepts. It judges each
// value alone, so only the loader finds a limit that is not declared, or a
// burst on a sliding window.
package schema

import (
	"encoding/json"
	"io"
	"math"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/throttle"
)

// Write writes the schema as JSON.
func Write(w io.Writer) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(Document())
}

var (
	boolean   = ref("boolean")
	duration  = ref("duration")
	address   = matching(`:[^:]+$`)
	httpURL   = matching(`^\s*[hH][tT][tT][pP][sS]?://`)
	redisURL  = matching(`^\s*[A-Za-z]+:/`)
	rateText  = matching(`^\s*[0-9.][0-9.,_]*\s*(/|\s[pP][eE][rR]\s)`)
	reserve   = number(0, 0, `%\s*$|^\s*[+-]?[0.]+([eE].*)?\s*$`)
	slots     = whole(1, math.MaxInt32)
	window    = choice("sliding", "fixed", "bucket").about("sliding (the default): at most that many in any span. fixed: in each aligned period. bucket: a steady rate.")
	burst     = whole(1, math.MaxInt64).about("The size of a bucket. The default, 1, spaces calls evenly.")
	timeOfDay = matching(`^\s*[0-9]{1,2}:[0-9]{2}\s*$`)
	dayZone   = text().about("Where a fixed day or month begins, such as America/Los_Angeles. UTC by default.")
)

// File is the top of the config.
var File = mapping(keys{
	"redis":        ref("connection").about("Where the queue is. Without it only batch, check and a proxy with no tasks work."),
	"limits_redis": ref("connection").about("Where the limits are counted, if not in the queue's Redis."),
	"prefix":       text().about("Starts Sluice's own Redis keys. sluice by default."),
	"concurrency":  whole(1, 100_000).about("How many tasks this process runs at once. 20 by default."),
	"queues":       named(QueueWeight).about("Queues to work on, and their weights. By default, the tasks' queues."),
	"listen":       address.about("host:port for the dashboard, /metrics, /healthz and /readyz."),
	"token":        text().about("The credential for all that listen serves, except /metrics, /healthz and /readyz. At least 16 characters."),
	"key_labels":   boolean.about("Label metrics with tenants' keys."),
	"log":          ref("log").about("How to log."),
	"limits":       named(ref("limit")).namesMatching(`^[A-Za-z0-9_.:/-]{1,64}$`).about("Rate and concurrency limits, by name."),
	"tasks":        named(ref("task")).namesMatching(`[^*]$`).about("The HTTP call of each asynq task type."),
	"proxy":        named(ref("proxy")).namesMatching(ProxyName).about("APIs that listen serves under /proxy/NAME/, within the limits."),
	"schedules":    named(ref("schedule")).about("Tasks to enqueue at set times, by name."),
})

// ProxyName matches the names under proxy.
const ProxyName = `^[A-Za-z0-9_-]{1,40}$`

// QueueWeight is an entry under queues.
var QueueWeight = whole(1, math.MaxInt16)

// Document is File with all that it refers to.
func Document() Node {
	n := File
	n.Dialect, n.Title, n.Type = "http://json-schema.org/draft-07/schema#", "Sluice config", []string{"object"}
	n.Definitions = keys{
		"boolean":    anyOf(is("boolean"), matching(anyCase("true", "false", "yes", "no", "on", "off"))),
		"duration":   number(0, 0, `^[\s+-]*(0|[0-9.].*[a-z])\s*$`),
		"connection": anyOf(redisURL, ref("redis")),
		"rates":      list(anyOf(rateText, ref("rate")), 0, 8),

		"log": Log, "redis": Redis, "sentinel": Sentinel, "tls": TLS,
		"limit": Limit, "rate": Rate, "override": Override,
		"task": Task, "taskLimit": TaskLimit, "estimate": Estimate, "oauth2": OAuth2, "reply": Reply, "hours": Hours, "lookup": Lookup,
		"proxy": Proxy, "schedule": Schedule,
	}
	return n
}

// Log is the mapping under log.
var Log = mapping(keys{
	"format": choice("text", "json").about("text by default."),
	"level":  choice("debug", "info", "warn", "error").about("The lowest level that is logged. info by default."),
})

// Redis is a connection in its long form.
var Redis = mapping(keys{
	"url":      redisURL.about("One server: redis://host:6379/0, rediss:// for TLS, or unix:///path."),
	"sentinel": ref("sentinel").about("A master that sentinels watch."),
	"cluster":  list(address, 1, 0).about("One or more nodes of a cluster, as host:port."),
	"username": text().about("The ACL user."),
	"password": text().about("Any character may stand here, unlike in a URL."),
	"db":       whole(0, math.MaxInt32).about("The database number, except on a cluster."),
	"tls":      anyOf(boolean, ref("tls")).about("true, or a mapping with certificates."),
}).with(Node{OneOf: []Node{has("url"), has("sentinel"), has("cluster")}})

// Sentinel is the mapping under sentinel.
var Sentinel = mapping(keys{
	"master":   text().about("The master's name."),
	"addrs":    list(address, 1, 0).about("The sentinels, as host:port."),
	"username": text().about("The ACL user of the sentinels themselves."),
	"password": text().about("The password of the sentinels themselves."),
}, "master", "addrs")

// TLS is the long form of tls.
var TLS = mapping(keys{
	"ca":          text().about("A PEM file that replaces the system's roots."),
	"cert":        text().about("A client certificate, as a PEM file."),
	"key":         text().about("The client certificate's key, as a PEM file."),
	"server_name": text().about("The name to expect in the server's certificate."),
}).notEmpty()

// Limit is an entry under limits.
var Limit = mapping(keys{
	"rate":        ref("rates").about("Up to eight rates, such as 10/s, 200/10m or 1000/month. A task must fit all."),
	"window":      window,
	"burst":       burst,
	"timezone":    dayZone,
	"margin":      duration.about("Lengthens each window, for jitter on the way to the API: 50ms."),
	"concurrency": slots.about("Tasks at once over all workers, for each key."),
	"unit":        choice("requests", "tokens", "input-tokens", "output-tokens").about("Which reply headers describe this limit. requests by default."),
	"max_pause":   duration.about("The longest pause that the API can ask for. 1h by default."),
	"adapt":       boolean.about("Learn the API's real rate from its refusals, never above rate. On by default."),
	"breaker":     boolean.about("Hold the backlog while the API is down. On by default."),
	"reserve":     reserve.about("The part of each rate, and of the concurrency, that only urgent tasks may use: 20%."),
	"mode":        choice("enforce", "observe").about("observe admits everything, and counts what it would have held."),
	"tiers":       named(ref("override")).about("Other bounds for each plan, by the tier's name."),
	"overrides":   named(ref("override")).about("Other bounds for single keys. They outrank a tier's."),
}).with(anyOf(has("rate"), has("concurrency")))

// Rate is a rate with a window of its own.
var Rate = mapping(keys{
	"rate":     rateText.about("A count and a period, such as 10/s."),
	"window":   window,
	"burst":    burst,
	"timezone": dayZone,
}, "rate")

// Override is an entry under tiers or overrides.
var Override = mapping(keys{
	"rate":        ref("rates").about("In place of the limit's rates."),
	"concurrency": slots.about("In place of the limit's concurrency."),
	"weight":      number(0.01, 1000, `^\s*\+?[0-9.]`).about("Tenants that wait at a shared limit get its tokens in proportion to their weights. 1 by default."),
	"reserve":     reserve.about("In place of the limit's reserve. 0% turns it off."),
})

// content is a string, or any structure.
func content() Node { return is("object", "array", "string", "number", "boolean") }

// Task is an entry under tasks.
var Task = mapping(keys{
	"url":        httpURL.about("What to call. Its path and query may hold {{path}}, filled from the payload, and its host {{task.key}} and {{lookup.COLUMN}}."),
	"method":     text().about("The HTTP method. POST by default."),
	"headers":    named(text()).about("Request headers. A value may hold {{path}}, filled from the payload, and {{task.id}}."),
	"lookup":     ref("lookup").about("Takes each call's row from a file, to fill {{lookup.COLUMN}} in url, headers and sign."),
	"oauth2":     ref("oauth2").about("Gets and renews the Authorization header."),
	"sign":       text().about("A whsec_ secret that signs each call as Standard Webhooks has it. The call is then repeatable."),
	"body":       content().about("A mapping or list in which {{path}} is filled, or the path of the part to send. By default, the payload."),
	"timeout":    duration.about("For the whole call. 10m by default."),
	"repeatable": boolean.about("A call whose answer never came may be sent again."),
	"max_reply":  whole(1, 64<<20).about("The longest reply, in bytes. A longer one fails its task. 64 MiB by default."),
	"limits":     list(anyOf(text(), ref("taskLimit")), 0, throttle.MaxNeeds).about("The limits that the call is under: names, or mappings with a key or cost. [] is unlimited on purpose."),
	"replies":    list(ref("reply"), 0, 0).about("What this API's replies mean. The first rule that matches wins."),
	"queue":      text().about("Where this program enqueues the task. default by default."),
	"retries":    whole(0, math.MaxInt32).about("25 by default, and 5 in a batch. Waiting for a limit uses none."),
	"retention":  duration.about("How long a finished task stays, with the reply as its result."),
	"expire":     duration.about("A task that has not started this long after it was due ends as expired."),
	"merge":      text().about("A path into the payload. Of the waiting tasks with one value, only the newest runs."),
	"ordered":    text().about("A path into the payload. Tasks with one value run one at a time and in order, through retries."),
	"hours":      ref("hours").about("When the tasks may start. At other times they wait."),
	"notify":     text().about("A type under tasks. One task of it is enqueued when each of these ends, with its ID, payload, state and reply."),
}, "url")

// Proxy is an entry under proxy.
var Proxy = mapping(keys{
	"url":      httpURL.about("The API's origin and base path. It may hold {{task.key}} and {{lookup.COLUMN}}."),
	"headers":  named(text()).about("Headers that replace the client's, such as the API's key."),
	"limits":   list(anyOf(text(), ref("taskLimit")), 0, throttle.MaxNeeds).about("As a task's. A path is into the request's body, or header:NAME. [] is unlimited on purpose."),
	"lookup":   ref("lookup").about("Takes each request's row from a file, to fill {{lookup.COLUMN}} in url and headers."),
	"max_wait": duration.about("The longest wait for room, after which the answer is 429. 30s by default."),
	"max_body": whole(1, 1<<30).about("The longest request body, in bytes, if a limit or a lookup reads it. 32 MiB by default."),
}, "url", "limits")

// Lookup is the mapping under lookup.
var Lookup = mapping(keys{
	"file": text().about("A CSV file with a header, relative to this one. It is read again when it changes."),
	"by":   text().about("A path into the payload, or task.key for a pool's member. The row is the one with that in its first column."),
}, "file", "by")

// Hours is the mapping under hours.
var Hours = mapping(keys{
	"from":     timeOfDay.about("When the window opens, such as 08:00. 00:00 by default."),
	"to":       timeOfDay.about("When it closes. If that is before from, it is on the next day. 24:00 by default."),
	"days":     text().about("The days on which it opens, such as mon-fri or sat,sun. All by default."),
	"timezone": text().about("A zone such as Europe/Berlin, or {{path}} for one from the payload. UTC by default."),
}).with(anyOf(has("from"), has("to"), has("days")))

// TaskLimit is the long form of one of a task's limits.
var TaskLimit = mapping(keys{
	"name":     text().about("A name under limits."),
	"key":      text().about("A path into the payload. Each value is counted apart."),
	"any_of":   list(text(), 1, limit.MaxMembers).about("A pool, in place of key: the key is whichever of these names has room. {{task.key}} tells which."),
	"tier":     text().about("A path to the name of the key's tier."),
	"cost":     anyOf(Node{Type: []string{"integer", "string"}, Minimum: new(1.0)}, is("boolean"), ref("estimate")).about("A number, a path to one in the payload, or an estimate of tokens. 1 by default."),
	"settle":   text().about("A path to the real cost in a successful reply."),
	"urgent":   boolean.about("Put the task ahead of others at all its limits."),
	"pushback": boolean.about("Pause this limit when the API says to wait. By default, the first with a pool, else with a key."),
}, "name")

// Estimate is a cost that is estimated from text.
var Estimate = mapping(keys{
	"tokens": list(text(), 1, 0).about("Paths to the text whose tokens are estimated."),
	"plus":   list(text(), 0, 0).about("Numbers to add, or paths to them, such as max_tokens."),
}, "tokens")

// OAuth2 is the mapping under oauth2.
var OAuth2 = mapping(keys{
	"token_url":     httpURL.about("The token endpoint."),
	"client_id":     text().about("The client's ID."),
	"client_secret": text().about("The client's secret. Optional with a refresh_token."),
	"refresh_token": text().about("Use the refresh token grant. With ${file:PATH}, a new token is saved there."),
	"scopes":        list(text(), 0, 0).about("Scopes to ask for, in the client credentials grant."),
}, "token_url", "client_id").with(anyOf(has("client_secret"), has("refresh_token")))

// Reply is an item of replies.
var Reply = mapping(keys{
	"status":   whole(100, 599).about("Match this HTTP status."),
	"field":    text().about("Match this path into the reply's body."),
	"header":   text().about("Match this header."),
	"equals":   is("string", "number", "boolean", "null").about("The field or header has exactly this value."),
	"contains": text().about("The field or header contains this text."),
	"then":     choice("done", "retry", "fail", "wait").about("What becomes of the task. wait uses no retry."),
	"for":      text().about("How long to wait: a duration, or a path to seconds in the reply."),
	"limit":    text().about("Which of the task's limits waits. By default Sluice finds out."),
}, "then").with(anyOf(has("status"), has("field"), has("header")))

// Schedule is an entry under schedules.
var Schedule = mapping(keys{
	"cron":     text().about("Five fields, six with seconds first, or a descriptor such as @daily or @every 90s."),
	"timezone": text().about("The zone of the cron times, such as Europe/Berlin. UTC by default."),
	"task":     text().about("A type under tasks."),
	"payload":  content().about("A mapping or list is sent as JSON, and a string as it is. {{tick}} is the time of the tick. {} by default."),
	"file":     text().about("In place of payload: a file that is read at each tick and enqueued as a batch."),
	"format":   choice("jsonl", "json", "csv", "tsv", "xlsx").about("The file's format. By default its extension decides."),
	"missed":   choice("latest", "skip").about("For ticks that passed with no worker up: run the latest once (the default), or skip them."),
	"overlap":  choice("skip", "allow").about("For tasks that an earlier run has not finished: skip them (the default), or allow them again."),
	"notify":   text().about("A type under tasks. One task of it is enqueued when each run ends, with the run's counts as its payload."),
}, "cron", "task").with(Node{Not: new(has("payload", "file"))})
