package sim

import (
	"slices"
	"testing"
	"time"
)

func pooledBacklog() Scenario {
	s := backlog(perSecond(10))
	s.Members, s.Types[0].Needs[0].AnyOf, s.Loads[0].Each = []string{"east", "north", "west"}, true, 240
	return s
}

func TestPromisesHoldForPools(t *testing.T) {
	for name, mix := range map[string]func(*Scenario){
		"a member that is down": func(s *Scenario) {
			s.Length, s.Loads[0].Each, s.Types[0].MaxRetry = 15*time.Second, 400, 5
			s.API.Troubles = []Trouble{{Reply: Failed, Member: "north", For: time.Minute}}
		},
		"a member that names a wait to direct callers": func(s *Scenario) {
			s.Loads[0].Via = DirectWithCancels
			s.API = API{NamesWait: true, Troubles: []Trouble{{Reply: Refused, Member: "east", At: time.Second, For: 4 * time.Second}}}
		},
		"a paused member, tenants of different weights and tokens": func(s *Scenario) {
			s.Limits["tokens"] = perSecond(80)
			s.Types[0].Needs = append(s.Types[0].Needs, Need{Limit: "tokens", AnyOf: true, Cost: 10})
			s.addTenants(3, 100)
			s.Length, s.ProTenants = 10*time.Second, Tenants{Count: 1}
			s.Changes = []Change{{Kind: Pause, At: time.Second, Limit: "api", Key: "west"}, {Kind: Resume, At: 5 * time.Second, Limit: "api", Key: "west"}}
		},
		"urgent tasks": func(s *Scenario) {
			s.addUrgentTasks("default")
			s.Types[1].Needs[0].AnyOf = true
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := pooledBacklog()
			mix(&s)
			Verify(t, Run(t, s))
		})
	}
	trySeeds(t, GeneratePools, 0, 5)
}

func TestTheChecksNoticeAPoolThatIsMisused(t *testing.T) {
	t.Parallel()
	s := pooledBacklog()
	s.Workers = 1
	sound := Run(t, s)
	if broken := brokenChecks(copyOf(sound)); broken != nil {
		t.Fatalf("the untouched history breaks %q", broken)
	}
	for want, spoil := range map[checkName]func(*History){
		"members": func(h *History) { h.Calls[0].Member = "" },
		"windows": func(h *History) {
			for _, call := range h.Calls {
				call.Member = "east"
			}
		},
		limitsUsed: func(h *History) { h.Scenario.Members = append(slices.Clone(s.Members), "idle") },
		"pauses": func(h *History) {
			h.Scenario.Changes = []Change{{Kind: Pause, At: time.Second, Limit: "api", Key: "west"}}
		},
	} {
		h := copyOf(sound)
		spoil(h)
		if broken := brokenChecks(h); !slices.Contains(broken, want) {
			t.Errorf("the check %q noticed nothing; those that did are %q", want, broken)
		}
	}
}

// TestPoolsHoldForOneSeed is for looking into a failure of a seed of [GeneratePools].
func TestPoolsHoldForOneSeed(t *testing.T) {
	if *firstSeed == 0 || *soak > 0 {
		t.Skip("this needs -seed and no -soak")
	}
	Verify(t, Run(t, GeneratePools(*firstSeed)))
}
