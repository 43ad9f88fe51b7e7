package sim

import "slices"

// checkMembers wants a call to be told a member if and only if it asked for the pool.
// The other checks count it at that member under every limit, so they notice if its limits had different ones.
func checkMembers(e *evidence) (findings []finding) {
	for _, call := range e.Calls {
		if pooled := call.Job.Type.hasPool(); pooled && !slices.Contains(e.s.Members, call.Member) || !pooled && call.Member != "" {
			findings = append(findings, found(call.Start, "%s was told to use the member %q", call.Job.ID, call.Member))
		}
	}
	return findings
}

// poolGauge is the mean of the members, leaving out some keys. Each is as full as its fullest limit, and has no room while it is in trouble.
func (e *evidence) poolGauge(job *Job, but []limitKey) gauge {
	all := e.newGauge()
	for _, member := range e.s.Members {
		g := e.newGauge()
		for _, trouble := range e.s.API.Troubles {
			if trouble.Member == member {
				g.add(trouble.felt(), 1)
			}
		}
		for _, need := range job.Type.Needs {
			if need.AnyOf && !slices.Contains(but, need.keyOf(job)) {
				g.raiseTo(e.keyGauge(job, need.at(member)))
			}
		}
		for i := range all {
			all[i] += g[i]
		}
	}
	return all.scaled(1 / float32(len(e.s.Members)))
}
