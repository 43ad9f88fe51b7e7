package sim

import (
	"testing"
	"time"

	"github.com/sluice/sluice/throttle"
)

var oneTenant = Tenants{Count: 1}

// startsDuring counts the calls of each type that start in a span.
func (h *History) startsDuring(s span) map[string]int {
	starts := map[string]int{}
	for _, call := range h.Calls {
		if s.has(call.Start) {
			starts[call.Job.Type.Name]++
		}
	}
	return starts
}

func TestABacklogIsSpreadWhileUrgentCallsAreAbout(t *testing.T) {
	for name, c := range map[string]struct {
		window          throttle.Window
		backlog, urgent Route
	}{
		"tasks":                          {window: throttle.Sliding},
		"urgent callers, a fixed window": {window: throttle.Fixed, urgent: Direct},
		"a backlog of callers":           {window: throttle.Sliding, backlog: Direct},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const period, count = 10 * time.Second, 20
			s := backlog(throttle.Limit{Rates: []throttle.Rate{{Count: count, Per: period, Window: c.window}}})
			s.Length, s.Workers = 3*period, 1
			s.Loads[0].Each, s.Loads[0].Via = 3*count, c.backlog
			s.Types = append(s.Types, TaskType{Name: "alert", Needs: []Need{{Limit: "api"}}, Urgent: true})
			s.Loads = append(s.Loads, Load{Type: "alert", Tenants: oneTenant, Each: 14, At: time.Second, Every: 2 * time.Second, Via: c.urgent})
			h := Run(t, s)
			Verify(t, h)
			later := span{period, s.Length}
			for _, job := range h.Jobs {
				if job.Type.Urgent && later.has(job.Arrived) && job.Started()-job.Arrived >= 2*time.Second {
					t.Errorf("the urgent %s waited from %s to %s", job.ID, seconds(job.Arrived), seconds(job.Started()))
				}
			}
			if starts := h.startsDuring(later); starts["call"]+starts["alert"] < 2*count*95/100 {
				t.Errorf("two periods of %d had the starts %v", count, starts)
			}
		})
	}
}

func TestUrgentWorkThatWaitsAtItsOwnLimitKeepsNoSharedRoomIdle(t *testing.T) {
	for name, c := range map[string]struct {
		own     throttle.Limit
		tenants int
		via     Route
	}{
		"a rate":                 {own: perSecond(5), tenants: 1},
		"a rate for each tenant": {own: perSecond(2), tenants: 3},
		"a concurrency limit":    {own: throttle.Limit{Concurrency: 1}, tenants: 1},
		"direct callers":         {own: perSecond(5), tenants: 1, via: Direct},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := backlog(perSecond(20))
			s.Limits["own"] = c.own
			s.Types = append(s.Types, TaskType{Name: "alert", Needs: []Need{{Limit: "own", PerTenant: true}, {Limit: "api"}}, Urgent: true, Takes: 200 * ms})
			s.Loads = append(s.Loads, Load{Type: "alert", Tenants: Tenants{Count: c.tenants}, Each: 60 / c.tenants, At: 400 * ms, Via: c.via})
			h := Run(t, s)
			Verify(t, h)
			if starts := h.startsDuring(span{time.Second, s.Length}); starts["call"]+starts["alert"] < 6*20*97/100 {
				t.Errorf("six seconds at 20 a second had the starts %v", starts)
			}
		})
	}
}

func TestWorkUnderARateAndAConcurrencyLimitSharesTheSlots(t *testing.T) {
	for name, c := range map[string]struct {
		both, slotOnly Route
		rateHasRivals  bool
		// least is how often the work that needs both must start. Its rate allows 140.
		least int
	}{
		"tasks beside direct callers": {slotOnly: Direct, least: 100},
		"callers in two processes":    {both: Direct, slotOnly: Direct, least: 100},
		"others need only the rate":   {rateHasRivals: true, least: 14},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := backlog(throttle.Limit{Concurrency: 5})
			s.Limits["rate"] = perSecond(10)
			s.Types[0].Takes, s.Loads[0].Each, s.Loads[0].Via = 170*ms, 440, c.slotOnly
			s.Length *= 2
			s.Types = append(s.Types, TaskType{Name: "both", Needs: []Need{{Limit: "rate"}, {Limit: "api"}}, Takes: 200 * ms})
			s.Loads = append(s.Loads, Load{Type: "both", Tenants: oneTenant, Each: 160, Via: c.both})
			if c.rateHasRivals {
				s.Types = append(s.Types, TaskType{Name: "rate only", Needs: []Need{{Limit: "rate"}}})
				s.Loads = append(s.Loads, Load{Type: "rate only", Tenants: oneTenant, Each: 160})
			}
			h := Run(t, s)
			Verify(t, h)
			starts := h.startsDuring(span{0, s.Length})
			busy := time.Duration(starts["call"])*170*ms + time.Duration(starts["both"])*200*ms
			if used := float64(busy) / float64(5*s.Length); used < 0.9 || starts["both"] < c.least || starts["call"] < 100 {
				t.Errorf("%.0f%% of the slots were used, by the starts %v", 100*used, starts)
			}
		})
	}
}
