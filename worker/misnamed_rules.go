package worker

import (
	"fmt"
	"slices"
	"strings"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/rules"
)

// A rule with no handler is no mistake in itself: workers that handle different types may share
// their rules. Nor is a type with no rule. It takes both, and names that are nearly the same.

// misnamedError holds a task whose rules seem to be listed under a wrong name.
type misnamedError struct{ taskType, name string }

func (e *misnamedError) Error() string {
	return fmt.Sprintf("the type %q has no rules, and those of %q seem meant for it: correct that name in Config.Tasks, or add %[1]q: nil to run it unlimited",
		e.taskType, e.name)
}

func (e *misnamedError) Unwrap() error { return ErrTemporary }

// checkNotMisnamed is for a type that no name in the rules covers.
func (c Config) checkNotMisnamed(taskType string, findPattern patternFinder) error {
	limiter := admit.Of(c.Limiter)
	enforced := func(rule Rule) bool { return !limiter.Observes(rule.Limit) }
	var suspects []string
	for name, own := range c.Tasks {
		stem := strings.TrimSuffix(name, "*")
		if rules.Resembles(stem, taskType) && slices.ContainsFunc(own, enforced) && !isPattern(stem, findPattern) {
			suspects = append(suspects, name)
		}
	}
	if len(suspects) == 0 {
		return nil
	}
	return &misnamedError{taskType: taskType, name: slices.Min(suspects)}
}

// isPattern tells whether a handler is seen to be registered under exactly this name.
func isPattern(name string, findPattern patternFinder) bool {
	return findPattern(Rules{name: nil}, asynq.NewTask(name, nil)) == name
}

// lacksPattern tells whether the handler is a mux with no pattern for the task.
func lacksPattern(handler asynq.Handler, task *asynq.Task) bool {
	mux, isMux := handler.(*asynq.ServeMux)
	if !isMux {
		return false
	}
	inner, pattern := mux.Handler(task)
	return pattern == "" || lacksPattern(inner, task)
}
