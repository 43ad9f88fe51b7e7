package sim

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// String gives the scenario with a line for each of its parts.
func (s Scenario) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%s: %d workers of %d slots, Redis %s away, queues %v, pro tenants %+v, hours turn at %s, pool %v\n",
		s.Length, s.Workers, s.Slots, s.RoundTrip, s.Queues, s.ProTenants, s.Turn, s.Members)
	for _, name := range slices.Sorted(maps.Keys(s.Limits)) {
		limit := s.Limits[name]
		fmt.Fprintf(&b, "limit %s:", name)
		for _, rate := range limit.Rates {
			fmt.Fprintf(&b, " %s %s (burst %d),", rate, rate.Window, rate.Burst)
		}
		fmt.Fprintf(&b, " margin %s, concurrency %d, reserve %v, tiers %v, overrides %v\n",
			limit.Margin, limit.Concurrency, limit.Reserve, limit.Tiers, limit.Overrides)
	}
	printEach(&b, "type", s.Types)
	printEach(&b, "load", s.Loads)
	fmt.Fprintf(&b, "API %+v\n", s.API)
	printEach(&b, "change", s.Changes)
	printEach(&b, "fault", s.Faults)
	return b.String()
}

func printEach[T any](b *strings.Builder, label string, parts []T) {
	for _, part := range parts {
		fmt.Fprintf(b, "%s %+v\n", label, part)
	}
}

func (c *Call) String() string {
	caller := fmt.Sprintf("worker %d", c.Worker)
	if c.Job.Direct {
		caller = fmt.Sprintf("caller %d", c.Job.Load)
	}
	if c.Member != "" {
		caller += " at " + c.Member
	}
	return fmt.Sprintf("%s %s starts %s (%s of %s, arrived %s, retried %d): %s at %s", seconds(c.Start), caller,
		c.Job.ID, c.Job.Type.Name, TenantKey(c.Job.Tenant), seconds(c.Job.Arrived), c.Retried, cmp.Or(c.Reply, "no reply"), seconds(c.Replied))
}

// Around gives the calls that started next to a moment, and what was logged within seconds of it.
func (h *History) Around(at time.Duration) string {
	const before, after, mostComplaints = 15, 10, 10
	var b strings.Builder
	next, _ := slices.BinarySearchFunc(h.Calls, at, func(c *Call, at time.Duration) int { return cmp.Compare(c.Start, at) })
	for _, call := range h.Calls[max(next-before, 0):min(next+after, len(h.Calls))] {
		fmt.Fprintln(&b, call)
	}
	near := slices.DeleteFunc(slices.Clone(h.Complaints), func(c Complaint) bool { return (c.At - at).Abs() > 5*time.Second })
	for _, complaint := range near[:min(len(near), mostComplaints)] {
		fmt.Fprintf(&b, "%s logged: %s\n", seconds(complaint.At), complaint.Text)
	}
	return b.String()
}

func seconds(at time.Duration) string {
	if at == Never {
		return "never"
	}
	return fmt.Sprintf("%.4fs", at.Seconds())
}
