package sim

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

const (
	// blaming is the time that Sluice is given to find out which work a trouble belongs to.
	blaming = 30 * time.Second
	// comparing is long enough that one window's calls more or less are a small part of all.
	comparing = 20 * time.Second
)

// checkBystanders wants work that would succeed to get 90% of what it gets in a twin run, where the broken work succeeds too.
func checkBystanders(e *evidence) []finding { return shortfalls(e.History, e.Twin) }

// needsTwin is false if the bystanders got nearly all that they asked for, since no twin can give them more.
func needsTwin(h *History) bool { return len(shortfalls(h, nil)) > 0 }

// shortfalls compares each group of bystanders with its like in the twin or, given none, with all that it asked for.
func shortfalls(h, twin *History) (findings []finding) {
	const want, turnsApart = 0.9, 2
	judged, lasting := h.Scenario.afterBlaming()
	if !lasting {
		return nil
	}
	for _, group := range bystanderGroups(h) {
		var before, got, due int
		for _, job := range group.jobs {
			if job.accepted() < judged.from {
				before++
				continue
			}
			if job.accepted() < judged.to {
				got++
			}
			if job.Arrived < judged.to {
				due++
			}
		}
		if twin != nil {
			due = min(due, group.progressIn(twin, before, judged))
		}
		if float64(got+turnsApart) < want*float64(due) {
			f := found(judged.from, "%s had %d calls accepted from %s to %s and %d before; had the broken work succeeded, it would have had %d",
				group.name, got, seconds(judged.from), seconds(judged.to), before, due)
			f.share = float64(got) / float64(due)
			findings = append(findings, f)
		}
	}
	slices.SortStableFunc(findings, func(a, b finding) int { return cmp.Compare(a.share, b.share) })
	return findings
}

// afterBlaming gives the rest of the run once every trouble is old, and tells whether there is enough of that to judge.
func (s *Scenario) afterBlaming() (rest span, lasting bool) {
	rest.to = s.Length
	for _, trouble := range s.API.Troubles {
		rest.from = max(rest.from, trouble.At+blaming)
	}
	return rest, len(s.API.Troubles) > 0 && rest.to-rest.from >= shortestJudged
}

// A bystanderGroup is the jobs that no trouble hits, of one load or of one of its tenants.
type bystanderGroup struct {
	name string
	jobs []*Job
}

func bystanderGroups(h *History) (groups []*bystanderGroup) {
	byName := map[string]*bystanderGroup{}
	for _, job := range h.Jobs {
		if slices.ContainsFunc(h.Scenario.API.Troubles, func(t Trouble) bool { return t.hits(job) }) {
			continue
		}
		names := []string{fmt.Sprintf("the good work of load %d", job.Load)}
		if h.Scenario.Loads[job.Load].Tenants.Count > 1 {
			names = append(names, names[0]+" for "+TenantKey(job.Tenant))
		}
		for _, name := range names {
			if byName[name] == nil {
				byName[name] = &bystanderGroup{name: name}
				groups = append(groups, byName[name])
			}
			byName[name].jobs = append(byName[name].jobs, job)
		}
	}
	return groups
}

// progressIn counts the group's calls that the twin had accepted in as long a time as the judged one.
// A group that is behind its twin is compared from the point that it has reached, for the twin may have finished since.
func (g *bystanderGroup) progressIn(twin *History, reached int, judged span) (count int) {
	var times []time.Duration
	for _, job := range g.jobs {
		times = append(times, twin.Jobs[job.Number].accepted())
	}
	slices.Sort(times)
	from := time.Duration(0)
	if reached > 0 {
		from = min(times[reached-1]+1, judged.from)
	}
	for _, at := range times {
		if at >= from && at < from+judged.to-judged.from {
			count++
		}
	}
	return count
}
