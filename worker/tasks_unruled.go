package worker

import (
	"fmt"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/queue/stored"
	"github.com/sluice/sluice/internal/rules"
)

// limitsWithoutRules is for a command that cannot run a task's rules, since they are a service's Go functions.
// It goes by what a worker made of the task. If none has recorded that, only the limits are known.
func (in *Inspector) limitsWithoutRules(t stored.Task) []TaskLimit {
	limits := limitsOfLane(t.LastLane)
	if len(limits) > 0 {
		return limits
	}
	own, listed := rules.Find(in.cfg.Tasks, t.Message.Type)
	if !listed {
		own = in.cfg.Tasks[guessPattern(in.cfg.Tasks, asynq.NewTask(t.Message.Type, nil))]
	}
	for _, rule := range own {
		pool, _ := limit.KeyOrPool("", rule.AnyOf) // the rules have been checked
		limits = append(limits, TaskLimit{Limit: rule.Limit, Key: pool, KeyUnknown: rule.Key != nil})
	}
	return limits
}

// mayAllowLimit tells whether a key that is not known could be the filter's.
func (f TaskFilter) mayAllowLimit(l TaskLimit) bool { return l.KeyUnknown && allows(f.Limit, l.Limit) }

// undecided has the tasks that a filter left out, though their keys may fit it.
type undecided map[stored.Ref]bool

func (u undecided) err(key string) error {
	tasks := fmt.Sprint(len(u), " tasks were")
	if len(u) == 1 {
		tasks = "1 task was"
	}
	return fmt.Errorf("%s left out that may have the key %q: only the service's Go code can tell, and no worker has recorded it. "+
		"List them without the key to see their IDs, or try again once a worker has sorted them", tasks, key)
}
