package sim

import (
	"slices"
	"testing"
	"time"

	"github.com/hibiken/asynq"
)

// withPolicy is a stream of 60 tasks of two tenants, which comes twice as fast as its limit allows.
func withPolicy(p Policy) Scenario {
	s := backlog(perSecond(10))
	s.Length, s.Turn, s.Types[0].Policy, s.Types[0].MaxRetry = 30*time.Second, 2*time.Second, p, 2
	s.Loads[0].Tenants.Count, s.Loads[0].Each, s.Loads[0].Every = 2, 30, 50*ms
	return s
}

func TestAnOrderedValueKeepsItsOrderThroughTrouble(t *testing.T) {
	for name, change := range map[string]func(*Scenario){
		"retries": func(s *Scenario) {
			s.API.Troubles = []Trouble{{Reply: Crashed, For: s.Length, OneJobIn: 11, Once: true}}
		},
		"failures": func(s *Scenario) { s.API.Troubles = []Trouble{{Reply: Crashed, For: s.Length, Jobs: Jobs{4, 1}}} },
		"pushback": func(s *Scenario) { s.API.Allows, s.API.NamesWait = 6, true },
		"snoozes":  func(s *Scenario) { s.Types[0].Policy.Snooze = 300 * ms },
		"lost replies": func(s *Scenario) {
			s.RoundTrip, s.Faults = ms, []Fault{{Kind: LoseReplies, At: 500 * ms, For: 4 * time.Second}}
		},
		"a worker's death": func(s *Scenario) {
			s.Workers, s.Types[0].Takes, s.Length = 1, 400*ms, s.Length+leaseRecovery
			s.Faults = []Fault{{Kind: Kill, At: 300 * ms, For: time.Second}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := withPolicy(Policy{Ordered: true, Values: 5})
			change(&s)
			h := Run(t, s)
			Verify(t, h)
			again := func(j *Job) bool { return len(j.Calls)+len(j.Snoozes) > 1 }
			if name != "lost replies" && !slices.ContainsFunc(h.Jobs, again) {
				t.Error("no task ran twice, so the trouble tested nothing")
			}
		})
	}
}

func TestPoliciesHoldForFixedSeeds(t *testing.T) {
	trySeeds(t, GeneratePolicies, 1, 5)
	trySeeds(t, GeneratePolicies, 84, 1) // twins come while a round decides that the oldest is outside its hours
	if *full {
		trySeeds(t, GeneratePolicies, 6, 45)
	}
}

// TestPoliciesHoldForOneSeed is for looking into a failure, as is [TestPromisesHoldForOneSeed].
func TestPoliciesHoldForOneSeed(t *testing.T) {
	if *firstSeed == 0 || *soak > 0 {
		t.Skip("this needs -seed and no -soak")
	}
	Verify(t, Run(t, GeneratePolicies(*firstSeed)))
}

// A run with no policy breaks each of them, so the checks must find that once the scenario claims one.
func TestEachCheckOfAPolicyNoticesARunWithoutIt(t *testing.T) {
	t.Parallel()
	s := withPolicy(Policy{})
	s.API.Troubles = []Trouble{{Reply: Crashed, For: s.Length, OneJobIn: 11, Once: true}}
	plain := runOnce(t, s, nil)
	claim := func(p Policy) func(*History) {
		return func(h *History) {
			claimed := *h.Jobs[0].Type
			claimed.Policy = p
			for _, job := range h.Jobs {
				job.Type = &claimed
			}
		}
	}
	last := len(plain.Jobs) - 1
	for _, c := range []struct {
		want  checkName
		spoil func(*History)
	}{
		{"sequences", claim(Policy{Ordered: true, Values: 5})},
		{"merges", claim(Policy{Merge: true})},
		{"merges", func(h *History) { claim(Policy{Merge: true, Values: 60})(h); h.Jobs[last].Stored = nil }},
		{"expiry", claim(Policy{Expire: time.Second})},
		{"expiry", func(h *History) {
			claim(Policy{Expire: 20 * time.Second})(h)
			job := h.Jobs[0]
			job.Stored.State, job.Stored.LastErr, job.ToldExpired = asynq.TaskStateArchived, "expired", 23*time.Second
		}},
		{"hours", claim(Policy{Hours: true})},
		{"snoozes", func(h *History) { claim(Policy{Snooze: time.Minute})(h); h.Jobs[last].Snoozes = []Snooze{{}} }},
		{"all ended", func(h *History) { h.Jobs[last].Stored.State = asynq.TaskStateScheduled }},
		{"prompt starts", func(h *History) {
			claim(Policy{Ordered: true})(h)
			late := h.Jobs[last].Calls[0]
			h.Scenario.API, late.Start, late.End = API{}, late.Start+time.Minute, late.End+time.Minute
		}},
		{"plain tasks", func(h *History) { h.Jobs[last].Type = &TaskType{} }},
	} {
		find := policyChecks[slices.IndexFunc(policyChecks, func(each check) bool { return each.name == c.want })].find
		h := copyOf(plain)
		if findings := find(newEvidence(h)); len(findings) > 0 {
			t.Errorf("the untouched history breaks %q: %s", c.want, findings[0].text)
		}
		if c.spoil(h); len(find(newEvidence(h))) == 0 {
			t.Errorf("the check %q noticed nothing", c.want)
		}
	}
}
