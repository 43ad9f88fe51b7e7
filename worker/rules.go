package worker

import (
	"errors"
	"strings"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/dispatch"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/rules"
)

// setup is for a handler that can run the types for which knows tells true.
func (c Config) setup(handler asynq.Handler, knows func(taskType string) bool, settings map[string]rules.Settings) dispatch.Setup {
	findPattern := patternsOf(handler)
	policies, _ := rules.CheckPolicies(c.Policies) // the server's scheduler has checked them
	policyOf := c.policyFinder(policies, findPattern)
	return dispatch.Setup{
		Handler: handler, Rules: rules.Summarize(c.Tasks, policies),
		Type: func(taskType string) rules.Type {
			return rules.Type{Known: knows(taskType), Policy: policyOf(taskType), Settings: settings[taskType]}
		},
		Needs: func(task *asynq.Task) ([]limit.Need, error) {
			needs, err := c.needsOf(task, findPattern)
			if errors.As(err, new(*misnamedError)) && lacksPattern(handler, task) {
				return nil, nil // the mux will answer that the type is unknown, and the task waits for another worker
			}
			return needs, err
		},
	}
}

// policyFinder gives the zero policy to a type that has only rules. A type with neither takes the policy of its pattern; see needsOf.
func (c Config) policyFinder(policies rules.Policies, findPattern patternFinder) func(taskType string) *rules.Policy {
	none, patterns := &rules.Policy{}, Rules{}
	for name := range policies {
		patterns[name] = nil
	}
	return func(taskType string) *rules.Policy {
		if policy := policies.Of(taskType); policy != nil {
			return policy
		} else if _, listed := rules.Find(c.Tasks, taskType); listed {
			return none
		} else if startsLikeARule(patterns, taskType) {
			return policies[findPattern(patterns, asynq.NewTask(taskType, nil))]
		}
		return nil
	}
}

func (c Config) hasRules(taskType string) bool {
	_, listed := c.Tasks[taskType]
	return listed
}

// patternFinder gives the pattern under which a task's handler is registered, or "" if it cannot tell.
type patternFinder func(Rules, *asynq.Task) string

// needsOf applies the rules to a task. An [asynq.ServeMux] handles a type by its longest
// registered prefix, so a type with no rules of its own takes those of that pattern.
func (c Config) needsOf(task *asynq.Task, findPattern patternFinder) ([]limit.Need, error) {
	own, listed := rules.Find(c.Tasks, task.Type())
	if !listed && startsLikeARule(c.Tasks, task.Type()) {
		own, listed = c.Tasks[findPattern(c.Tasks, task)]
	}
	if !listed {
		return nil, c.checkNotMisnamed(task.Type(), findPattern)
	}
	return rules.Needs(own, task, admit.Of(c.Limiter))
}

func startsLikeARule(rules Rules, taskType string) bool {
	for name := range rules {
		if strings.HasPrefix(taskType, name) {
			return true
		}
	}
	return false
}

// patternsOf asks a server's handler, and any muxes within it. It has to guess if the handler is not a mux.
func patternsOf(handler asynq.Handler) patternFinder {
	outer, isMux := handler.(*asynq.ServeMux)
	if !isMux {
		return guessPattern
	}
	return func(rules Rules, task *asynq.Task) (innermostWithRules string) {
		for mux, isMux := outer, true; isMux; {
			inner, pattern := mux.Handler(task)
			if _, hasRules := rules[pattern]; hasRules {
				innermostWithRules = pattern
			} else if pattern == task.Type() || len(pattern) > len(innermostWithRules) {
				innermostWithRules = "" // a closer pattern handles it, and that one is not limited
			}
			mux, isMux = inner.(*asynq.ServeMux)
			// Middleware hides a mux within, which may have a closer pattern.
			if guess := guessPattern(rules, task); !isMux && len(guess) > len(pattern) {
				return guess
			}
		}
		return innermostWithRules
	}
}

// guessPattern gives the longest name among the rules that the type continues with a separator.
func guessPattern(rules Rules, task *asynq.Task) (longest string) {
	const separators = ":./"
	for name := range rules {
		rest, continues := strings.CutPrefix(task.Type(), name)
		if continues && rest != "" && len(name) > len(longest) && strings.ContainsAny(name[len(name)-1:]+rest[:1], separators) {
			longest = name
		}
	}
	return longest
}
