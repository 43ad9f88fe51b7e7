package worker_test

import (
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

func TestATypeWhoseRuleIsMisnamedIsHeldUntilTheNameIsMended(t *testing.T) {
	for name, c := range map[string]struct {
		rule    string
		handler func(*fleet) asynq.Handler
	}{
		"mux":                {"mail:sned", func(f *fleet) asynq.Handler { return f.mux("mail:send", "report") }},
		"mux with a prefix":  {"mail:sned", func(f *fleet) asynq.Handler { return f.mux("mail:", "report") }},
		"wrapped mux":        {"mail:sned", func(f *fleet) asynq.Handler { return asynq.HandlerFunc(f.mux("mail:send", "report").ProcessTask) }},
		"misspelt wildcard":  {"mial:*", func(f *fleet) asynq.Handler { return f.mux("mail:send", "report") }},
		"forgotten wildcard": {"mail:", func(f *fleet) asynq.Handler { return f.mux("mail:send", "report") }},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, perSecond(100))
			f.rules[c.rule], f.rules["mail:send"] = f.rules["call"], f.rules["call"]
			f.enqueue(5, "mail:send", "mail", asynq.MaxRetry(0))
			f.enqueue(2, "report", "report", asynq.MaxRetry(0))
			mistaken := f.startVersion(c.handler(f), c.rule)
			f.idle(2)
			if started := f.startsOf("mail"); started != 0 {
				t.Fatalf("%d tasks ran with no limit", started)
			}
			mistaken.Shutdown()
			f.startVersion(c.handler(f), "mail:send")
			f.drained(7)
		})
	}
}

func TestMiddlewareHoldsATypeWhoseRuleIsMisnamedAndSaysWhy(t *testing.T) {
	f := newFleet(t, perSecond(1))
	f.rules = worker.Rules{"clal": f.rules["call"]}
	id := f.enqueue(1, "call", "a", asynq.MaxRetry(1))[0]
	f.startStock(worker.Adapt(asynq.Config{}))
	f.until("the task is deferred with both names", func() bool {
		task, err := f.inspector.GetTaskInfo("default", id)
		f.check(err)
		return task.Retried == 0 && strings.Contains(task.LastErr, `the type "call" has no rules, and those of "clal" seem meant for it`)
	})
	if started := len(f.api.Calls()); started != 0 {
		t.Errorf("%d tasks ran with no limit", started)
	}
}

func TestATypeThatIsUnlimitedOnPurposeRuns(t *testing.T) {
	limited, observed := []worker.Rule{{Limit: "api"}}, []worker.Rule{{Limit: "observed"}}
	for name, c := range map[string]struct {
		rules    worker.Rules
		patterns []string
	}{
		"the rule is for another worker": {worker.Rules{"mail:digest": limited, "sms:send": limited}, []string{"mail:send"}},
		"the rule has its own handler":   {worker.Rules{"mail:sends": limited}, []string{"mail:sends", "mail:send"}},
		"the type is listed":             {worker.Rules{"mail:sned": limited, "mail:send": nil}, []string{"mail:send"}},
		"its pattern is listed":          {worker.Rules{"mail:sned": limited, "mail:": nil}, []string{"mail:"}},
		"a wildcard lists it":            {worker.Rules{"mail:sned": limited, "mail:*": nil}, []string{"mail:send"}},
		"the limit is only observed":     {worker.Rules{"mail:sned": observed}, []string{"mail:send"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, every(1, time.Hour))
			f.limits["observed"] = throttle.Limit{Rates: f.limits["api"].Rates, Mode: throttle.Observe}
			f.rules, f.handler = c.rules, f.mux(c.patterns...)
			f.enqueue(3, "mail:send", "a")
			f.start()
			f.drained(3)
		})
	}
}

func TestANewTypeThatResemblesARuleWaitsAsUnknown(t *testing.T) {
	f := newFleet(t, perSecond(1))
	f.rules["mail:send"] = f.rules["call"]
	f.enqueue(3, "mail:sent", "a")
	f.startVersion(f.mux("call"), "call", "mail:send")
	f.unknown(worker.UnknownType{Type: "mail:sent", Waiting: 3})
}
