package config

import (
	"fmt"
	"maps"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/hibiken/asynq"
	"golang.org/x/net/http/httpguts"

	"github.com/sluice/sluice/internal/program/httptask"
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
	Options   []asynq.Option // those that the file sets, and the queue
}

// Task finds a task type, or says which there are.
func (c *Config) Task(name string) (*Task, error) { return find(c.Tasks, "task", name) }

// Limit finds a limit, or says which there are.
func (c *Config) Limit(name string) (throttle.Limit, error) { return find(c.Limits, "limit", name) }

// Schedule finds a schedule, or says which there are.
func (c *Config) Schedule(name string) (Schedule, error) { return find(c.Schedules, "schedule", name) }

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
	if len(c.Queues) == 0 {
		for _, task := range c.Tasks {
			c.Queues[task.Queue] = 1
		}
	}
}

func (c *Config) readTask(v value) *Task {
	if strings.TrimSpace(v.name) == "" || strings.HasSuffix(v.name, "*") {
		v.fail("a task type is an exact name, not empty and not a pattern")
	}
	f := v.fields("url", "method", "headers", "oauth2", "body", "timeout", "repeatable", "max_reply", "limits", "replies", "queue", "retries", "retention")
	task := &Task{
		Task: httptask.Task{
			Method:     strings.ToUpper(f["method"].word(http.MethodPost)),
			Timeout:    f["timeout"].duration(defaultTimeout, time.Millisecond),
			Repeatable: f["repeatable"].boolean(),
			MaxReply:   f["max_reply"].number(defaultMaxReply, 1, 64<<20),
			Limits:     c.readTaskLimits(f["limits"]),
			Replies:    readReplies(f["replies"]),
			Secrets:    redact.Secrets{},
		},
		Type:      v.name,
		Queue:     f["queue"].word("default"),
		Retention: f["retention"].duration(0, time.Second),
	}
	readURL(f["url"].forCalls(), &task.Task)
	readHeaders(f["headers"].forCalls(), &task.Task)
	readBody(f["body"], &task.Task)
	task.OAuth2 = c.readOAuth2(f["oauth2"].forCalls(), &task.Task)
	if !httpguts.ValidHeaderFieldName(task.Method) { // both are HTTP tokens
		f["method"].fail("must be an HTTP method such as GET or POST")
	}
	if len(c.Queues) > 0 && c.Queues[task.Queue] == 0 {
		f["queue"].check(fmt.Errorf("queue %q is not under queues, so no worker would run this task", task.Queue))
	}
	task.Options = []asynq.Option{asynq.Queue(task.Queue), asynq.Retention(task.Retention)}
	if f["retries"].present() {
		task.Options = append(task.Options, asynq.MaxRetry(int(f["retries"].number(0, 0, math.MaxInt32))))
	}
	// The handler times the call itself. asynq's timeout must leave it time to keep the reply.
	task.Options = append(task.Options, asynq.Timeout(task.Timeout+timeToKeepReply))
	return task
}

func readHeaders(v value, task *httptask.Task) {
	headers := map[string]string{}
	for _, entry := range v.entries() {
		name := http.CanonicalHeaderKey(entry.name)
		if _, set := headers[name]; set {
			entry.fail("is already set; header names ignore case")
		}
		text := entry.liveText(task.Secrets)
		if entry.hasStandIn() && name == "Content-Type" { // a body is then checked as JSON
			continue
		}
		if headers[name] = text.Read(); text.HasFile() {
			if task.LiveHeaders == nil {
				task.LiveHeaders = map[string]httptask.LiveText{}
			}
			task.LiveHeaders[name] = text
		}
		entry.check(httptask.CheckHeader(name, headers[name]))
	}
	task.Headers = headers
}

// readPath reads a gjson path.
func readPath(v value) string {
	path := v.word("")
	if strings.Contains(path, "{{") || strings.HasPrefix(path, "$.") || strings.HasPrefix(path, ".") {
		v.fail("must be a bare path such as tenant, user.id or recipients.#")
	}
	return path
}

func (c *Config) readTaskLimits(v value) []httptask.Limit {
	var limits []httptask.Limit
	for _, item := range v.list() {
		limit := readTaskLimit(item)
		_, err := c.Limit(limit.Name)
		item.checkReference("limits", limit.Name, err)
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
	f := v.fields("name", "key", "tier", "cost", "settle", "urgent", "pushback")
	limit := httptask.Limit{
		Name:     f["name"].required().word(""),
		Key:      readPath(f["key"]),
		Tier:     readPath(f["tier"]),
		Settle:   readPath(f["settle"]),
		Urgent:   f["urgent"].boolean(),
		Pushback: f["pushback"].boolean(),
	}
	readCost(f["cost"], &limit)
	return limit
}
