package config

import (
	"errors"
	"time"

	"github.com/sluice/sluice/internal/hours"
	"github.com/sluice/sluice/internal/program/httptask"
	"github.com/sluice/sluice/internal/program/schema"
	"github.com/sluice/sluice/scheduler"
)

// Policies gives the policies of the tasks that have one.
func (c *Config) Policies() scheduler.Policies {
	policies := scheduler.Policies{}
	for name, task := range c.Tasks {
		if !task.Policy.IsZero() || task.Notify != nil {
			policy := task.Policy.ForWorker()
			policy.Notify = task.Notify.Task()
			policies[name] = policy
		}
	}
	return policies
}

func readPolicy(task map[string]value) httptask.Policy {
	policy := httptask.Policy{
		Expire:  task["expire"].duration(0, time.Millisecond),
		Merge:   readPath(task["merge"]),
		Ordered: readPath(task["ordered"]),
	}
	if task["hours"].present() {
		policy.Hours, policy.ZonePath = readHours(task["hours"])
	}
	return policy
}

func readHours(v value) (h scheduler.Hours, zonePath string) {
	f := v.fields(schema.Hours)
	h = scheduler.Hours{From: f["from"].word(""), To: f["to"].word(""), Days: f["days"].word("")}
	_, err := hours.Parse(h.From, h.To, h.Days)
	if bad, found := errors.AsType[*hours.FieldError](err); found {
		f[bad.Field].check(bad.Err)
	}
	if h.From+h.To+h.Days == "" && !v.faulty() {
		v.fail(`needs from, to or days, as in {from: "08:00", to: "20:00"}`)
	}
	zone := f["timezone"].word("")
	if zonePath, err = httptask.SolePath(zone); err == nil && zonePath == "" {
		h.Timezone = zone
		_, err = hours.Zone(zone)
	}
	f["timezone"].check(err)
	return h, zonePath
}
