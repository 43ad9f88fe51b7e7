package sim

import (
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/throttle"
)

// A figure is what one mix must reach, beyond the checks that hold for all.
type figure func(*evidence) []finding

func runMix(t *testing.T, s Scenario, wanted ...figure) {
	t.Helper()
	t.Parallel()
	all := slices.Clone(checks)
	for _, f := range wanted {
		all = append(all, check{NeverInTheWay, figures, f})
	}
	verify(t, Run(t, s), all)
}

// batch is so many rows of one tenant at 50 a second, each with five retries.
func batch(rows int, length time.Duration) Scenario {
	s := backlog(perSecond(50))
	s.Length, s.Loads[0].Each, s.Types[0].MaxRetry = length, rows, 5
	return s
}

// tenants has a limit that counts each tenant apart, and no jobs yet.
func tenants(rate int64, length time.Duration) Scenario {
	s := batch(0, length)
	s.Limits["api"], s.Types[0].Needs[0].PerTenant, s.Loads = perSecond(rate), true, nil
	return s
}

// stacked has so many tenants of 5 a second, with a backlog each, under a shared rate.
func stacked(count, each int, shared int64, length time.Duration) Scenario {
	s := batch(0, length)
	s.Limits = map[string]throttle.Limit{"api": perSecond(shared), "plan": perSecond(5)}
	s.Types[0].Needs = append(s.Types[0].Needs, Need{Limit: "plan", PerTenant: true})
	s.Loads[0].Tenants.Count, s.Loads[0].Each = count, each
	return s
}

// addStream brings a job of tenant 0 each second, once the other work has had time to go wrong.
func (s *Scenario) addStream(taskType string) {
	const from = 3 * time.Second
	s.Loads = append(s.Loads, Load{Type: taskType, Tenants: Tenants{Count: 1}, Each: int((s.Length-from)/time.Second) - 2, At: from, Every: time.Second})
}

// always makes a trouble last for the whole run.
func (s *Scenario) always(trouble Trouble) {
	trouble.For = s.Length
	s.API.Troubles = append(s.API.Troubles, trouble)
}

// goodWorkMeets wants the API to take each job that no trouble hits by its deadline.
func goodWorkMeets(deadline func(*Job) time.Duration) figure {
	return func(e *evidence) (findings []finding) {
		for _, job := range e.Jobs {
			broken := slices.ContainsFunc(e.s.API.Troubles, func(t Trouble) bool { return t.hits(job) })
			if !broken && job.accepted() > deadline(job) {
				findings = append(findings, found(deadline(job), "%s arrived at %s and was accepted at %s, want by %s",
					job.ID, seconds(job.Arrived), seconds(job.accepted()), seconds(deadline(job))))
			}
		}
		return findings
	}
}

func goodWorkIsDoneBy(at time.Duration) figure {
	return goodWorkMeets(func(*Job) time.Duration { return at })
}

func goodWorkWaitsAtMost(wait time.Duration) figure {
	return goodWorkMeets(func(job *Job) time.Duration { return job.Arrived + wait })
}

func (h *History) count(during span, replies ...Reply) (calls int) {
	for _, call := range h.Calls {
		if during.has(call.Start) && slices.Contains(replies, call.Reply) {
			calls++
		}
	}
	return calls
}

// probesAtMost bounds the calls that the API did not take, but for those of the second in which it began to take none.
// A window's calls all start before the first of them is answered.
func probesAtMost(most int) figure {
	return func(e *evidence) []finding {
		first := e.Calls[slices.IndexFunc(e.Calls, func(c *Call) bool { return c.Reply != Accepted })].Start
		if probes := e.count(span{first + 900*ms, Never}, Refused, Failed); probes > most {
			return []finding{found(first, "the trouble cost %d calls after its first second, want at most %d", probes, most)}
		}
		return nil
	}
}

// acceptsAtLeast wants so many calls a second to be taken, from a moment to the end of the run.
func acceptsAtLeast(perSecond float64, from time.Duration) figure {
	return func(e *evidence) []finding {
		if rate := float64(e.count(span{from, e.s.Length}, Accepted)) / (e.s.Length - from).Seconds(); rate < perSecond {
			return []finding{found(from, "the API took %.1f calls a second from %s on, want %.1f", rate, seconds(from), perSecond)}
		}
		return nil
	}
}

func TestIsolationGoodRowsBehindARunOfBadOnesAreDone(t *testing.T) {
	s := batch(550, 41*time.Second)
	s.always(Trouble{Reply: Crashed, Jobs: Jobs{First: 100, Count: 150}})
	runMix(t, s, goodWorkIsDoneBy(40*time.Second))
}

func TestIsolationARowThatIsAlwaysToldToWaitStopsNoOther(t *testing.T) {
	s := batch(500, 26*time.Second)
	s.API.NamesWait = true
	s.always(Trouble{Reply: Refused, Wait: 5 * time.Second, Jobs: Jobs{First: 100, Count: 1}})
	runMix(t, s, goodWorkIsDoneBy(25*time.Second))
}

func TestIsolationOneRefusalInTenDoesNotSlowTheRest(t *testing.T) {
	s := batch(800, blaming+comparing)
	s.Limits["api"] = perSecond(15)
	s.always(Trouble{Reply: Refused, Locked: true, OneJobIn: 10})
	runMix(t, s)
}

func deadTenants(count int) Scenario {
	s := tenants(5, blaming+10*time.Second)
	dead := Tenants{First: 1, Count: count}
	s.Loads = []Load{{Type: "call", Tenants: dead, Each: max(5, 30/count)}}
	s.addStream("call")
	s.always(Trouble{Reply: Failed, Tenants: dead})
	return s
}

func TestIsolationThreeDeadTenantsDelayNoHealthyOne(t *testing.T) {
	runMix(t, deadTenants(3), goodWorkWaitsAtMost(2*time.Second))
}

func TestIsolationAHundredDeadTenantsDelayNoHealthyOne(t *testing.T) {
	runMix(t, deadTenants(100), goodWorkWaitsAtMost(2*time.Second))
}

func TestIsolationAHundredDeadTenantsLeaveAHealthyBacklogItsRate(t *testing.T) {
	s := tenants(10, 14*time.Second)
	s.Workers = 3
	dead := Tenants{First: 1, Count: 100}
	s.Loads = []Load{{Type: "call", Tenants: dead, Each: 5}, {Type: "call", Tenants: Tenants{Count: 1}, Each: 150, At: 200 * ms}}
	s.always(Trouble{Reply: Failed, Tenants: dead})
	runMix(t, s, acceptsAtLeast(0.9*10, 4*time.Second))
}

func TestIsolationABrokenURLStopsNoOtherTypeOfItsLimit(t *testing.T) {
	s := batch(200, 11*time.Second)
	s.Types = append(s.Types, TaskType{Name: "other", Needs: s.Types[0].Needs, Takes: 20 * ms})
	s.Loads = append(s.Loads, Load{Type: "other", Tenants: Tenants{Count: 1}, Each: 50, At: 500 * ms})
	s.always(Trouble{Reply: Failed, Type: "call"})
	runMix(t, s, goodWorkIsDoneBy(10*time.Second))
}

func TestIsolationHangingCallsLeaveASlotForAnotherTenant(t *testing.T) {
	s := tenants(10, blaming+10*time.Second)
	s.Workers, s.Slots = 1, 20
	hanging := Tenants{First: 1, Count: 1}
	s.Loads = []Load{{Type: "call", Tenants: hanging, Each: 60}}
	s.addStream("call")
	s.always(Trouble{Reply: Hung, Drags: 30*time.Second - callTimeout, Tenants: hanging})
	runMix(t, s, goodWorkWaitsAtMost(time.Second))
}

func TestIsolationLongTasksLeaveASlotForAnUrgentOne(t *testing.T) {
	s := batch(25, blaming+10*time.Second)
	s.Workers, s.Slots = 1, 20
	s.Types = append(s.Types, TaskType{Name: "alert", Needs: s.Types[0].Needs, Urgent: true, Takes: 20 * ms})
	s.addStream("alert")
	s.always(Trouble{Reply: Accepted, Drags: 50 * time.Second, Type: "call"})
	runMix(t, s, goodWorkWaitsAtMost(time.Second))
}

func TestIsolationTenantsLearnTheHiddenLimitThatTheyShare(t *testing.T) {
	s := stacked(200, 6, 100, learning+8*time.Second)
	s.API.Allows = 40
	runMix(t, s, acceptsAtLeast(0.8*40, learning))
}

func TestIsolationASharedQuotaPausesTheSharedLimitAndNotEachTenant(t *testing.T) {
	s := stacked(100, 4, 20, 37*time.Second)
	s.API = API{NamesWait: true, Troubles: []Trouble{{Reply: Refused, NamesEnd: true, At: 1500 * ms, For: 20 * time.Second}}}
	runMix(t, s, probesAtMost(20), acceptsAtLeast(0.9*20, 32*time.Second))
}

func TestIsolationEveryKeyLearnsItsHiddenLimitThroughJitter(t *testing.T) {
	s := tenants(20, learning+70*time.Second)
	s.Loads = []Load{{Type: "call", Tenants: Tenants{Count: 2}, Each: 460}}
	s.API = API{Allows: 5, PerTenant: true, Jitter: 100 * ms}
	runMix(t, s)
}

// runOutage takes the API down for a minute, under a backlog at 20 a second.
func runOutage(t *testing.T, s Scenario) {
	t.Helper()
	t.Parallel()
	outage := Trouble{Reply: Failed, At: 1500 * ms, For: time.Minute}
	back := outage.span().to + 10*time.Second
	s.Length, s.API.Troubles = outage.felt().to+shortestJudged+time.Second, []Trouble{outage}
	verify(t, Run(t, s), append(slices.Clone(checks),
		check{FollowsTheAPI, "cost of an outage", probesAtMost(20)}, check{FollowsTheAPI, "end of an outage", acceptsAtLeast(0.9*20, back)}))
}

func TestAnOutageCostsFewCallsAndTheRateIsSoonBack(t *testing.T) {
	s := backlog(perSecond(20))
	s.Loads[0].Each, s.Types[0].MaxRetry = 520, 5
	runOutage(t, s)
}

func TestAnOutageCostsFewCallsWithHundredsOfTenants(t *testing.T) {
	runOutage(t, stacked(200, 3, 20, 0))
}
