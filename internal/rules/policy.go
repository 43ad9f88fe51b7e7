package rules

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/hours"
	"github.com/sluice/sluice/internal/queue"
)

// A Field reads one value from a task.
type Field = func(*asynq.Task) (string, error)

// These have the fields of scheduler.Policy and scheduler.Hours.
type (
	declaredPolicy[H any] = struct {
		Expire  time.Duration
		Merge   Field
		Ordered Field
		Hours   H
		Notify  *asynq.Task
	}
	declaredHours = struct {
		From, To   string
		Days       string
		Timezone   string
		TimezoneOf Field
	}
)

// Policy is a scheduler.Policy that has been checked.
type Policy struct {
	// Name is the type or pattern that it is listed under.
	Name           string
	Expire         time.Duration
	Merge, Ordered Field
	// Hours is nil if tasks may start at any time.
	Hours *Hours
	// Notify is nil if no task follows.
	Notify *queue.Callback
}

// Policies are by name.
type Policies map[string]*Policy

// Of gives the policy of a type, which is matched as for its rules, or nil.
func (p Policies) Of(taskType string) *Policy {
	policy, _ := Find(p, taskType)
	return policy
}

// Hours are when a type's tasks may start.
type Hours struct {
	week   hours.Week
	zone   *time.Location
	zoneOf Field
}

// CheckPolicies gives an error that names the policy and the field, if a value is bad.
func CheckPolicies[P ~declaredPolicy[H], H ~declaredHours](declared map[string]P) (Policies, error) {
	checked := Policies{}
	for _, name := range slices.Sorted(maps.Keys(declared)) {
		p := declaredPolicy[H](declared[name])
		if p.Expire < 0 {
			return nil, fmt.Errorf("the policy of %q: Expire is %s, and must not be negative", name, p.Expire)
		}
		open, err := checkHours(declaredHours(p.Hours))
		if err != nil {
			return nil, fmt.Errorf("the policy of %q: Hours: %w", name, err)
		}
		notify, err := queue.NewCallback(p.Notify)
		if err != nil {
			return nil, fmt.Errorf("the policy of %q: Notify: %w", name, err)
		}
		checked[name] = &Policy{Name: name, Expire: p.Expire, Merge: p.Merge, Ordered: p.Ordered, Hours: open, Notify: notify}
	}
	for _, name := range slices.Sorted(maps.Keys(checked)) {
		if err := CheckChain(name, checked.notified); err != nil {
			return nil, fmt.Errorf("the policy of %q: Notify: %w", name, err)
		}
	}
	return checked, nil
}

// Callback gives what follows a task of a type, or nil.
func (p Policies) Callback(taskType string) *queue.Callback { return p.Of(taskType).Callback(taskType) }

func (p Policies) notified(taskType string) string {
	if policy := p.Of(taskType); policy != nil && policy.Notify != nil {
		return policy.Notify.Type
	}
	return ""
}

// CheckChain refuses callbacks that would follow each other for ever. notified gives the type that follows a type, or "".
func CheckChain(taskType string, notified func(string) string) error {
	var chain []string
	for ; taskType != ""; taskType = notified(taskType) {
		if slices.Contains(chain, taskType) {
			return fmt.Errorf("would never end: %s", strings.Join(append(chain, taskType), " notifies "))
		}
		chain = append(chain, taskType)
	}
	return nil
}

// Callback gives what follows a task of a type that has this policy, or nil. p may be nil.
// A callback may have the policy of the very type that it follows, by a mux's pattern. Nothing follows it then.
func (p *Policy) Callback(taskType string) *queue.Callback {
	if p == nil || p.Notify == nil || p.Notify.Type == taskType {
		return nil
	}
	return p.Notify
}

func checkHours(h declaredHours) (checked *Hours, err error) {
	if h.From+h.To+h.Days+h.Timezone == "" && h.TimezoneOf == nil {
		return checked, nil
	}
	checked = &Hours{zoneOf: h.TimezoneOf}
	if checked.week, err = hours.Parse(h.From, h.To, h.Days); err != nil {
		return nil, err
	}
	checked.zone, err = hours.Zone(h.Timezone)
	return checked, err
}

// Next gives the task's window that holds now, or else its next one.
func (h *Hours) Next(task *asynq.Task, now time.Time) (opens, closes time.Time, err error) {
	zone := h.zone
	if h.zoneOf != nil {
		name, err := h.zoneOf(task)
		if err == nil && name != "" {
			zone, err = hours.Zone(name)
		}
		if err != nil {
			return opens, closes, fmt.Errorf("hours: timezone: %w", err)
		}
	}
	opens, closes = h.week.Next(now, zone)
	return opens, closes, nil
}

// ActsEarly tells whether a worker has to see a task when it comes, and not only when its turn does. p may be nil.
func (p *Policy) ActsEarly() bool {
	return p != nil && (p.Expire > 0 || p.Merge != nil || p.Ordered != nil)
}

// Values gives what the task is ordered and merged by. Each is empty if the policy does not say.
func (p *Policy) Values(task *asynq.Task) (ordered, merge string, err error) {
	if p.Ordered != nil {
		if ordered, err = p.Ordered(task); err != nil {
			return "", "", fmt.Errorf("ordered: %w", err)
		}
	}
	if p.Merge != nil {
		if merge, err = p.Merge(task); err != nil {
			return "", "", fmt.Errorf("merge: %w", err)
		}
		if merge == "" { // as a missing field decodes, and unrelated tasks would replace each other
			return "", "", errors.New("merge: the value is empty")
		}
	}
	return ordered, merge, nil
}

// Check gives the error for which a worker would end the task, if there is one. p may be nil.
func (p *Policy) Check(task *asynq.Task) (err error) {
	if p == nil {
		return nil
	}
	if _, _, err = p.Values(task); err == nil && p.Hours != nil {
		_, _, err = p.Hours.Next(task, time.Now())
	}
	return err
}
