package config

import (
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/hibiken/asynq"
	"golang.org/x/net/http/httpguts"

	"github.com/sluice/sluice/internal/program/httptask"
	"github.com/sluice/sluice/internal/program/schema"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/redact"
	"github.com/sluice/sluice/throttle"
)

const (
	defaultTimeout  = 10 * time.Minute
	defaultMaxReply = 64 << 20
	timeToKeepReply = 20 * time.Minute
)

// A Task is a task type: its call, and how it is enqueued.
type Task struct {
	httptask.Task
	Type      string
	Queue     string
	Retention time.Duration
	Notify    *queue.Callback // nil if no task follows
	Options   []asynq.Option  // those that the file sets, and the queue
}

// Task finds a task type, or says which there are.
func (c *Config) Task(name string) (*Task, error) { return find(c.Tasks, "task", name) }

// Limit finds a limit, or says which there are.
func (c *Config) Limit(name string) (throttle.Limit, error) { return find(c.Limits, "limit", name) }

func find[T any](declared map[string]T, kind, name string) (T, error) {
	found, ok := declared[name]
	if !ok {
		return found, fmt.Errorf("the config has no %s %q; its %ss are %q", kind, name, kind, slices.Sorted(maps.Keys(declared)))
	}
	return found, nil
}

func (c *Config) readTasks(v value) {
	c.Tasks = map[string]*Task{}
	for _, entry := range v.entries() {
		c.Tasks[entry.name] = c.readTask(entry)
	}
	c.readCallbacks(v)
	if !v.faulty() {
		c.checkLimitsAreUsed(v)
	}
	if len(c.Queues) == 0 {
		for _, task := range c.Tasks {
			c.Queues[task.Queue] = 1
		}
	}
}

// checkLimitsAreUsed refuses a task that says nothing of limits beside a limit that no
// task uses. The limit was most likely meant for that task, which would run unlimited.
func (c *Config) checkLimitsAreUsed(tasks value) {
	unused := maps.Clone(c.Limits)
	for _, task := range c.Tasks {
		for _, limit := range task.Limits {
			delete(unused, limit.Name)
		}
	}
	if len(unused) == 0 {
		return
	}
	name := slices.Min(slices.Collect(maps.Keys(unused)))
	for _, task := range tasks.entries() {
		if !task.entry("limits").present() {
			task.fail(fmt.Sprintf("would run unlimited, while no task uses the limit %s; give it limits: [%[1]s], or limits: [] if that is meant", name))
		}
	}
}

func (c *Config) readTask(v value) *Task {
	if strings.TrimSpace(v.name) == "" || strings.HasSuffix(v.name, "*") {
		v.fail("a task type is an exact name, not empty and not a pattern")
	}
	f := v.fields(schema.Task)
	limits := c.readTaskLimits(f["limits"])
	task := &Task{
		Task: httptask.Task{
			Method:     readMethod(f["method"]),
			Timeout:    f["timeout"].duration(defaultTimeout, time.Millisecond),
			Repeatable: f["repeatable"].boolean(),
			MaxReply:   f["max_reply"].number(defaultMaxReply),
			Limits:     limits,
			Replies:    readReplies(f["replies"], limits),
			Policy:     readPolicy(f),
			Lookup:     readLookup(f["lookup"]),
			Secrets:    redact.Secrets{},
		},
		Type:      v.name,
		Queue:     f["queue"].word("default"),
		Retention: f["retention"].duration(0, time.Second),
	}
	readURL(f["url"].forCalls(), &task.Task)
	readHeaders(f["headers"].forCalls(), &task.Task)
	readSign(f["sign"].forCalls(), &task.Task)
	readBody(f["body"], &task.Task)
	if !f["limits"].faulty() {
		f["url"].check(task.CheckHost())
	}
	checkPool(f["limits"], &task.Task)
	if !f["repeatable"].present() { // the receiver tells a repeat by its webhook-id, which the next member of a pool would not know
		task.Repeatable = task.Sign != nil && task.Pool() == nil
	}
	task.OAuth2 = c.readOAuth2(f["oauth2"].forCalls(), &task.Task)
	if task.Lookup != nil && !v.faulty() {
		c.openLookup(f["lookup"], &task.Task)
		c.keepTenantsApart(f["lookup"], task)
	}
	if len(c.Queues) > 0 && c.Queues[task.Queue] == 0 {
		f["queue"].check(fmt.Errorf("queue %q is not under queues, so no worker would run this task", task.Queue))
	}
	task.Options = []asynq.Option{asynq.Queue(task.Queue), asynq.Retention(task.Retention)}
	if f["retries"].present() {
		task.Options = append(task.Options, asynq.MaxRetry(int(f["retries"].number(0))))
	}
	// The handler times the call itself. asynq's timeout must leave it time to keep the reply.
	task.Options = append(task.Options, asynq.Timeout(task.Timeout+timeToKeepReply))
	return task
}

var commonMethods = []string{"GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"}

// readMethod accepts any method, such as PROPFIND, but a slip for a common one.
func readMethod(v value) string {
	method := strings.ToUpper(v.word(http.MethodPost))
	if !httpguts.ValidHeaderFieldName(method) { // both are HTTP tokens
		v.fail("must be an HTTP method such as GET or POST")
	}
	if meant := nearest(method, commonMethods); meant != "" && meant != method {
		v.fail("is not an HTTP method; did you mean " + meant + "?")
	}
	return method
}

func readHeaders(v value, task *httptask.Task) {
	task.Headers, task.LiveHeaders = map[string]string{}, map[string]httptask.LiveText{}
	for _, entry := range v.entries() {
		name := http.CanonicalHeaderKey(entry.name)
		if _, set := task.Headers[name]; set {
			entry.fail("is already set; header names ignore case")
		}
		entry = entry.withLiteralVariables()
		text := strings.TrimSpace(entry.secretText(task.Secrets))
		if entry.hasStandIn() && name == "Content-Type" { // a body is then checked as JSON
			continue
		}
		task.Headers[name] = text
		if live := entry.liveText(task.Secrets); live.HasFile() {
			task.LiveHeaders[name] = live
		}
		entry.check(task.CheckHeader(name))
	}
}

// readPath reads a path into a payload.
func readPath(v value) string {
	path := v.word("")
	if strings.Contains(path, "{{") || strings.HasPrefix(path, "$.") || strings.HasPrefix(path, "$[") || strings.HasPrefix(path, ".") {
		v.fail("must be a bare path such as tenant, user.id or recipients.#")
	}
	return path
}

// foreignBracket matches a bracket straight after a name, as in errors[*], outside gjson's queries and escapes.
var foreignBracket = regexp.MustCompile(`^[^(\\]*[\pL\w]\[`)

// readReplyPath reads a path into a reply. One that finds nothing is no error
// there, so a path that could never find anything is refused here.
func readReplyPath(v value) string {
	path := httptask.WithDots(readPath(v))
	if foreignBracket.MatchString(path) {
		v.fail(`[ ] holds only an index; write a path such as errors.0.code, or errors.#(code=="busy") for any item that matches`)
	}
	return path
}

func (c *Config) readTaskLimits(v value) []httptask.Limit {
	var limits []httptask.Limit
	for _, item := range v.list() {
		limit := readTaskLimit(item)
		declared, err := c.Limit(limit.Name)
		item.checkReference("limits", limit.Name, err)
		if len(declared.Tiers) > 0 && (limit.Key != "" || limit.AnyOf != nil) && limit.Tier == "" {
			item.fail("has a key but no tier, so the limit's tiers would never apply; name the payload's field, as in tier: plan")
		}
		for _, earlier := range limits {
			if earlier.Name == limit.Name {
				item.fail("names a limit that the task already has")
			} else if earlier.Pushback && limit.Pushback {
				item.fail("only one of a task's limits can take pushback")
			}
		}
		if limits = append(limits, limit); len(limits) > throttle.MaxNeeds {
			item.fail(fmt.Sprintf("a task has at most %d limits", throttle.MaxNeeds))
			break
		}
	}
	return limits
}

func readTaskLimit(v value) httptask.Limit {
	if !v.isMapping() {
		return httptask.Limit{Name: v.word("")}
	}
	f := v.fields(schema.TaskLimit)
	limit := httptask.Limit{
		Name:     f["name"].required().word(""),
		Key:      readPath(f["key"]),
		AnyOf:    readPool(f["any_of"]),
		Tier:     readPath(f["tier"]),
		Settle:   readReplyPath(f["settle"]),
		Urgent:   f["urgent"].boolean(),
		Pushback: f["pushback"].boolean(),
	}
	if f["key"].present() && f["any_of"].present() {
		f["key"].fail("cannot stand beside any_of, whose member is the key; count tenants under a limit of their own")
	}
	readCost(f["cost"], &limit)
	return limit
}
