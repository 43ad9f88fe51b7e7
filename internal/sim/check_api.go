package sim

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// spreading is how long what one process hears from the API may take to bind the others.
func (e *evidence) spreading() time.Duration { return 50*time.Millisecond + e.roundTrips(6) }

// checkNamedWaits finds calls that started during a pause which the API had asked of their key, or of their task alone.
func checkNamedWaits(e *evidence) (findings []finding) {
	for _, refused := range e.Calls {
		key, limited := pushbackKey(refused)
		pause := span{refused.Replied + e.spreading(), refused.Replied + refused.Wait}
		if !limited || refused.Wait == 0 || anyOverlaps(e.faulty, span{refused.Start, pause.to}) {
			continue
		}
		alone := e.waitsAlone(refused, key)
		for _, u := range e.byKey[key].uses {
			if pause.has(u.Start) && (!alone || u.Job == refused.Job) {
				findings = append(findings, found(u.Start, "%s started although the API had told %s of %s to wait %s at %s",
					u.Job.ID, refused.Job.ID, key, refused.Wait, seconds(refused.Replied)))
				break
			}
		}
	}
	return findings
}

// waitsAlone tells whether a task has been refused again, while the API took other calls of its key.
func (e *evidence) waitsAlone(refused *Call, key limitKey) bool {
	job := refused.Job
	first := job.Calls[slices.IndexFunc(job.Calls, func(c *Call) bool { return c == refused || c.Reply == Refused })]
	since := span{first.Start, refused.Replied + e.spreading()}
	return !job.Direct && first != refused && slices.ContainsFunc(e.byKey[key].uses, func(u use) bool {
		return u.Reply == Accepted && since.has(u.Replied)
	})
}

// checkOutages allows only probes once a key, or in a general outage a whole limit, has had 8 failures in a row.
func checkOutages(e *evidence) (findings []finding) {
	for _, trouble := range e.s.API.Troubles {
		if !trouble.Reply.isFailure() || trouble.picksJobs() || trouble.Type != "" || anyOverlaps(e.faulty, trouble.span()) {
			continue
		}
		scopes := map[limitKey][]*Call{}
		for _, call := range e.Calls {
			key, limited := pushbackKey(call)
			if trouble.Tenants.Count == 0 && trouble.Member == "" {
				key.key = ""
			} else if key.key == "" || trouble.Member == "" && call.Member != "" {
				continue // other tenants' calls to this key succeed
			}
			if limited && trouble.hitsCall(call) && trouble.span().has(call.Start) {
				scopes[key] = append(scopes[key], call)
			}
		}
		for scope, calls := range scopes {
			findings = append(findings, e.checkProbes(scope, calls, trouble)...)
		}
	}
	return findings
}

// checkSharedQuota allows only probes once many tenants have been told to wait for a quota that they all share.
func checkSharedQuota(e *evidence) (findings []finding) {
	for _, trouble := range e.s.API.Troubles {
		if trouble.NamesEnd {
			calls := slices.DeleteFunc(slices.Clone(e.Calls), func(c *Call) bool { return !trouble.hits(c.Job) || !trouble.span().has(c.Start) })
			findings = append(findings, e.checkProbes(limitKey{limit: "the fleet"}, calls, trouble)...)
		}
	}
	return findings
}

func (e *evidence) checkProbes(scope limitKey, calls []*Call, trouble Trouble) []finding {
	// Each key has a run of failures and probes of its own, until three keys hold the whole limit.
	keys := map[limitKey]bool{}
	for _, call := range calls {
		key, _ := pushbackKey(call)
		keys[key] = true
	}
	breakers := min(len(keys), 3)
	enough := 8 * breakers
	failed := slices.DeleteFunc(slices.Clone(calls), func(c *Call) bool { return c.Reply != trouble.Reply || c.Retried > 0 })
	slices.SortFunc(failed, func(a, b *Call) int { return cmp.Compare(a.Replied, b.Replied) })
	failed = slices.DeleteFunc(failed, func(c *Call) bool { return c.Replied < trouble.At+e.s.longestCall() })
	if len(failed) < enough {
		return nil
	}
	held := span{failed[enough-1].Replied + changeTakes, trouble.span().to}
	probes := slices.DeleteFunc(calls, func(c *Call) bool { return !held.has(c.Start) })
	// The gap between probes doubles from 1 s to 6 s.
	if allowed := breakers * (3 + int(max(held.to-held.from, 0)/(6*time.Second))); len(probes) > allowed {
		return []finding{found(probes[allowed].Start, "%s made %d calls from %s to %s while the API took none, want at most %d probes",
			scope, len(probes), seconds(held.from), seconds(held.to), allowed)}
	}
	return nil
}

// checkHiddenLimitUsed wants a backlog to use 85% of what the API allows, once there has been time to learn that.
func checkHiddenLimitUsed(e *evidence) []finding {
	if e.s.API.Allows == 0 {
		return nil
	}
	return e.checkUse(0.85, func(job *Job) gauge {
		g := e.hindrance(job)
		g.raiseTo(e.apiGauge(job))
		return g
	}, learning)
}

// checkRefusals allows the API to refuse 5% of each account's calls, once there has been time to learn its limit.
func checkRefusals(e *evidence) (findings []finding) {
	const mostRefused, fewestJudged = 0.05, 100
	if e.s.API.Allows == 0 || len(e.s.API.Troubles) > 0 {
		return nil
	}
	calls, refused := map[int]float64{}, map[int]float64{}
	for _, call := range e.Calls {
		if account := e.s.API.accountOf(call.Job); call.Start >= learning {
			calls[account]++
			if call.Reply == Refused {
				refused[account]++
			}
		}
	}
	for _, account := range slices.Sorted(maps.Keys(calls)) {
		if calls[account] >= fewestJudged && refused[account] > mostRefused*calls[account] {
			f := found(learning, "the API refused %.0f of the %.0f calls of account %d after %s", refused[account], calls[account], account, learning)
			f.share = 1 - refused[account]/calls[account]
			findings = append(findings, f)
		}
	}
	return findings
}
