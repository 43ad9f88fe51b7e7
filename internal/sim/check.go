package sim

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

// A Promise has its number in docs/guarantees.md.
type Promise int

// The promises.
const (
	NeverOver Promise = iota + 1
	NeverLost
	NeverIdle
	NeverInTheWay
	InOrder
	FollowsTheAPI
	TrueOutcomes
)

// A check reads a history for one part of a promise.
type check struct {
	promise Promise
	name    checkName
	find    func(*evidence) []finding
}

type checkName string

var checks = []check{
	{NeverOver, "windows", checkWindows},
	{NeverOver, "concurrency", checkConcurrency},
	{NeverOver, "members", checkMembers},
	{NeverOver, "pauses", checkOperatorPauses},
	{NeverLost, "tasks kept", checkTasksKept},
	{NeverLost, "waiting is free", checkWaitingIsFree},
	{NeverIdle, limitsUsed, checkLimitsUsed},
	{NeverInTheWay, "stalls", checkStalls},
	{NeverInTheWay, bystanders, checkBystanders},
	{NeverInTheWay, shares, checkShares},
	{InOrder, order, checkOrder},
	{InOrder, "urgency", checkUrgency},
	{InOrder, pickups, checkPickups},
	{FollowsTheAPI, "named waits", checkNamedWaits},
	{FollowsTheAPI, "outages", checkOutages},
	{FollowsTheAPI, sharedQuota, checkSharedQuota},
	{FollowsTheAPI, hiddenLimitUsed, checkHiddenLimitUsed},
	{FollowsTheAPI, refusals, checkRefusals},
	{TrueOutcomes, "outcomes", checkOutcomes},
}

// These checks measure a share, to which an exception can set a floor.
const (
	limitsUsed      checkName = "limits used"
	bystanders      checkName = "bystanders"
	shares          checkName = "shares"
	order           checkName = "order"
	pickups         checkName = "pickups"
	hiddenLimitUsed checkName = "hidden limit used"
	refusals        checkName = "refusals"
	sharedQuota     checkName = "shared quota"
	// figures are what one chosen mix must reach, beyond what holds for all.
	figures checkName = "figures"
)

// A finding is one place where a history breaks a promise.
type finding struct {
	at   time.Duration
	text string
	// share is how much of its due the work got, for the checks that measure that.
	share float64
}

func found(at time.Duration, format string, args ...any) finding {
	return finding{at: at, text: fmt.Sprintf(format, args...)}
}

// Verify fails the test for each promise that the history breaks, unless a listed exception covers it.
func Verify(t *testing.T, h *History) {
	t.Helper()
	if slices.ContainsFunc(h.Scenario.Types, func(t TaskType) bool { return t.Policy != Policy{} }) {
		verify(t, h, policyChecks)
	} else {
		verify(t, h, checks)
	}
}

func verify(t *testing.T, h *History, checks []check) {
	t.Helper()
	if len(h.Calls) == 0 { // few promises can be broken by doing nothing
		t.Fatalf("no call was made in %s", h.Scenario)
	}
	e := newEvidence(h)
	broken := false
	for _, c := range checks {
		var unexcused []finding
		var excuses []string
		for _, f := range c.find(e) {
			if excuse := exceptionFor(h.Scenario, c.name, f); excuse == nil {
				unexcused = append(unexcused, f)
			} else if !slices.Contains(excuses, excuse.name) {
				excuses = append(excuses, excuse.name)
				t.Logf("promise %d (%s), excepted as %q: %s\n%s", c.promise, c.name, excuse.name, f.text, excuse.reason)
			}
		}
		if len(unexcused) > 0 {
			broken = true
			first := unexcused[0]
			t.Errorf("promise %d (%s) is broken at %s, %d times in all: %s\n%s",
				c.promise, c.name, seconds(first.at), len(unexcused), first.text, h.Around(first.at))
		}
	}
	if broken {
		t.Logf("there were %d calls and %d pickups, and the scenario was %s", len(h.Calls), h.Pickups, h.Scenario)
	}
}
