package httptask

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/hours"
	"github.com/sluice/sluice/scheduler"
)

// A Policy is a scheduler.Policy with paths into the payload in place of functions. An empty path is none.
type Policy struct {
	Expire         time.Duration
	Merge, Ordered string
	Hours          scheduler.Hours // with no TimezoneOf
	ZonePath       string
}

// ForWorker gives the policy in the form that a worker takes.
func (p Policy) ForWorker() scheduler.Policy {
	policy := scheduler.Policy{Expire: p.Expire, Merge: textOf(p.Merge), Ordered: textOf(p.Ordered), Hours: p.Hours}
	policy.Hours.TimezoneOf = textOf(p.ZonePath)
	return policy
}

// IsZero tells whether the tasks may wait for ever, and start at any time and in any order.
func (p Policy) IsZero() bool { return !p.ActsEarly() && !p.HasHours() }

// ActsEarly tells whether a worker has to see a task when it comes, and not only when its turn does.
func (p Policy) ActsEarly() bool { return p.Expire > 0 || p.Merge+p.Ordered != "" }

// HasHours tells whether the tasks start only at some times.
func (p Policy) HasHours() bool { return p.Hours.From+p.Hours.To+p.Hours.Days != "" }

func textOf(path string) func(*asynq.Task) (string, error) {
	if path == "" {
		return nil
	}
	return func(task *asynq.Task) (string, error) { return textField(task.Payload(), path) }
}

// check reports a payload for which a worker would fail the task.
func (p Policy) check(payload []byte) error {
	for _, field := range []struct{ key, path string }{{"merge", p.Merge}, {"ordered", p.Ordered}} {
		if field.path == "" {
			continue
		}
		if _, err := textField(payload, field.path); err != nil {
			return fmt.Errorf("%s: %w", field.key, err)
		}
	}
	if p.ZonePath == "" {
		return nil
	}
	name, err := textField(payload, p.ZonePath)
	if err == nil {
		_, err = hours.Zone(name)
	}
	if err != nil {
		return fmt.Errorf("hours: timezone: %w", err)
	}
	return nil
}

// SolePath gives the path of text that is one placeholder, or "" if the text has none.
func SolePath(text string) (string, error) {
	if !strings.Contains(text, "{{") {
		return "", nil
	}
	pieces, err := parsePieces(text)
	if err != nil {
		return "", err
	}
	if len(pieces) != 1 || pieces[0].text != "" || pieces[0].number || strings.HasPrefix(pieces[0].path, "task.") {
		return "", errors.New(`a placeholder here stands alone and names a field of the payload, as in "{{zone}}"`)
	}
	return pieces[0].path, nil
}
