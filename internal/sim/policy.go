package sim

import (
	"strconv"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/worker"
)

// A Policy is what a type's tasks do besides waiting for their limits. The zero value is none.
type Policy struct {
	Expire time.Duration
	// Merge and Ordered go by the same value. The jobs have Values of them in turn, so that one value may span tenants.
	Merge, Ordered bool
	Values         int
	// Hours are from 08:00 to 09:00, in UTC for even tenants and an hour to the east for odd ones. See [Scenario.Turn].
	Hours bool
	// Snooze is how long every third job snoozes, on its first two runs.
	Snooze time.Duration
}

const snoozesEach = 2

// A Snooze is a run of a handler that made no call, and asked to wait.
type Snooze struct {
	At     time.Duration
	Worker int
}

// startOf gives the date at which a scenario starts.
func startOf(s *Scenario) time.Time {
	if s.Turn == 0 {
		return firstDay
	}
	return firstDay.Add(8*time.Hour - s.Turn)
}

func (j *Job) value() int { return j.Number % max(j.Type.Policy.Values, 1) }

func (f *Fleet) policies() worker.Policies {
	value := func(task *asynq.Task) (string, error) { return strconv.Itoa(f.jobOf(task).value()), nil }
	zone := func(task *asynq.Task) (string, error) {
		return []string{"UTC", "Africa/Lagos"}[f.jobOf(task).Tenant%2], nil
	}
	policies := worker.Policies{}
	for _, taskType := range f.scenario.Types {
		p, policy := taskType.Policy, worker.Policy{Expire: taskType.Policy.Expire}
		if p.Merge {
			policy.Merge = value
		}
		if p.Ordered {
			policy.Ordered = value
		}
		if p.Hours {
			policy.Hours = worker.Hours{From: "08:00", To: "09:00", TimezoneOf: zone}
		}
		if p != (Policy{}) {
			policies[taskType.Name] = policy
		}
	}
	return policies
}

// snoozes records a snooze, if this run of the job is one.
func (p *workerProcess) snoozes(job *Job) (snoozes bool) {
	p.fleet.history.record(func(now time.Duration) {
		if snoozes = job.Type.Policy.Snooze > 0 && job.Number%3 == 0 && len(job.Snoozes) < snoozesEach; snoozes {
			job.Snoozes = append(job.Snoozes, Snooze{now, p.number})
		}
	})
	return snoozes
}
