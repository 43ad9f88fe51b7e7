// Package httptask is the program's built-in task: one HTTP call, described by
// the config file and filled from the payload.
package httptask

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/hibiken/asynq"
	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/redact"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/throttle"
)

// A Task describes the call that one task type makes.
type Task struct {
	URL      URL
	Method   string
	Headers  map[string]string // by canonical name, with their placeholders; each passes CheckHeader
	Body     string            // path of the part of the payload to send; "" sends it all
	Template *Template         // builds the body, in place of Body
	Timeout  time.Duration     // for the whole call, reading the reply included
	MaxReply int64             // bytes of a reply that are read
	// Repeatable is the config's word that the call may be sent twice. See IsRepeatable.
	Repeatable bool
	Limits     []Limit
	Policy     Policy
	Replies    []throttle.Reply // tried ahead of the built-in rules
	Secrets    redact.Secrets   // kept out of errors, along with the headers' values

	LiveHeaders map[string]LiveText // those of Headers that come from files
	OAuth2      *OAuth2             // nil if the task needs no access token
	Sign        LiveText            // the secrets that sign each call, as Standard Webhooks has it; nil for none
	Lookup      *Lookup             // nil if the task reads no file's rows

	rowSecrets redact.Secrets // see withRow
}

// A Limit says how a task is counted against one named limit.
type Limit struct {
	Name      string
	Key       string   // path into the payload; "" for the limit as a whole
	AnyOf     []string // a pool, in place of Key
	Tier      string   // path into the payload; "" for no tier
	Cost      string   // path into the payload; "" for FixedCost
	FixedCost int64
	Estimate  *Estimate // in place of Cost and FixedCost
	Settle    string    // path into the reply, for the real cost
	Urgent    bool
	Pushback  bool
}

// Rules gives the task's limits in the form that a worker takes.
func (t *Task) Rules() []scheduler.Rule {
	rules := make([]scheduler.Rule, len(t.Limits))
	for i, limit := range t.Limits {
		rules[i] = scheduler.Rule{
			Limit:    limit.Name,
			AnyOf:    limit.AnyOf,
			Urgent:   limit.Urgent,
			Pushback: limit.Pushback,
			Cost:     func(task *asynq.Task) (int64, error) { return limit.cost(task.Payload()) },
		}
		if limit.Key != "" {
			rules[i].Key = func(task *asynq.Task) (string, error) { return limit.key(task.Payload()) }
		}
		if limit.Tier != "" {
			rules[i].Tier = func(task *asynq.Task) (string, error) { return limit.tier(task.Payload()) }
		}
	}
	return rules
}

// Check reports a payload that could never be sent, and otherwise returns what it needs
// from its limits. It passes over the limits that are observed, since they refuse nothing.
func (t *Task) Check(payload []byte, observed ...string) ([]throttle.Need, error) {
	v := t.sample(payload)
	if _, err := t.rowKey(v); err != nil {
		return nil, err
	}
	var needs []throttle.Need
	for _, limit := range t.Limits {
		if slices.Contains(observed, limit.Name) {
			continue
		}
		need, err := limit.NeedFrom(func(string) []byte { return payload })
		if err != nil {
			return nil, err
		}
		needs = append(needs, need)
	}
	if err := t.Policy.check(payload); err != nil {
		return nil, err
	}
	if _, err := t.URL.fill(v); err != nil {
		return nil, fmt.Errorf("url: %w", err)
	}
	if _, err := t.fillHeaders(v); err != nil {
		return nil, err
	}
	if _, _, err := t.body(v); err != nil {
		return nil, fmt.Errorf("body: %w", err)
	}
	return needs, nil
}

// A Source gives the JSON text in which a path is to be found.
type Source func(path string) []byte

// NeedFrom gives what one call asks of the limit.
func (l Limit) NeedFrom(source Source) (need throttle.Need, err error) {
	need = throttle.Need{Limit: l.Name, AnyOf: l.AnyOf, Urgent: l.Urgent, Pushback: l.Pushback}
	if need.Key, err = l.key(source(l.Key)); err != nil {
		return need, fmt.Errorf("key of limit %q: %w", l.Name, err)
	}
	if need.Tier, err = l.tier(source(l.Tier)); err != nil {
		return need, fmt.Errorf("tier in limit %q: %w", l.Name, err)
	}
	if need.Cost, err = l.cost(source(l.Cost)); err != nil {
		return need, fmt.Errorf("cost for limit %q: %w", l.Name, err)
	}
	return need, nil
}

func (l Limit) key(payload []byte) (string, error) {
	if l.Key == "" {
		return "", nil
	}
	key, err := textField(payload, l.Key)
	if len(key) > throttle.MaxKeyBytes {
		return "", fmt.Errorf("field %q is longer than %d bytes", l.Key, throttle.MaxKeyBytes)
	}
	return key, err
}

// tier is empty for a payload that names none, so that the limit's own values apply.
func (l Limit) tier(payload []byte) (string, error) {
	if l.Tier == "" {
		return "", nil
	}
	return optionalTextField(payload, l.Tier)
}

// cost is at least 1: a call with nothing in it is still a call.
func (l Limit) cost(payload []byte) (int64, error) {
	if l.Estimate != nil {
		return l.Estimate.cost(payload)
	}
	if l.Cost == "" {
		return max(l.FixedCost, 1), nil
	}
	cost, err := countField(payload, l.Cost)
	return max(cost, 1), err
}

func (t *Task) body(v values) (body []byte, contentType string, err error) {
	payload := v.payload
	if t.Template != nil {
		if body, err = t.Template.fill(v); err == nil && t.SendsForm() {
			body, err = appendForm(nil, "", gjson.ParseBytes(body), 0)
			return body, formType, err
		}
		return body, "application/json", err
	}
	if t.Body == "" {
		if t.Method == http.MethodGet || t.Method == http.MethodHead {
			return nil, "", nil
		}
		return payload, "application/json", nil
	}
	part, err := field(payload, t.Body)
	if err == nil && strings.ContainsAny(t.Body, "{[") && !member(payload, t.Body).Exists() {
		err = checkMembers(gjson.ParseBytes(payload), t.Body, "")
	}
	if part.Type == gjson.String {
		return []byte(part.Str), "text/plain; charset=utf-8", err
	}
	return []byte(part.Raw), "application/json", err
}

func (t *Task) request(ctx context.Context, v values) (*http.Request, error) {
	address, err := t.URL.fill(v)
	if err != nil {
		return nil, fmt.Errorf("url: %w", err)
	}
	header, err := t.fillHeaders(v)
	if err != nil {
		return nil, err
	}
	body, contentType, err := t.body(v)
	if err != nil {
		return nil, fmt.Errorf("body: %w", err)
	}
	req, err := http.NewRequestWithContext(ctx, t.Method, address, bytes.NewReader(body))
	if err != nil {
		return nil, t.withoutSecrets(err)
	}
	if len(body) > 0 {
		req.Header.Set("Content-Type", contentType)
	}
	maps.Copy(req.Header, header)
	if host := req.Header.Get("Host"); host != "" {
		req.Host = host
	}
	return req, nil
}
