package sim

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/throttle"
)

// A Scenario is a fleet, its work and all that happens to it. Its times count from the start of the run.
type Scenario struct {
	Length time.Duration
	// Turn is the moment at which the hours of even tenants open, and those of odd ones close. It is in whole seconds.
	Turn time.Duration
	// Workers all serve every queue, with Slots each.
	Workers, Slots int
	// RoundTrip is the time to Redis and back. Zero is as near as loopback.
	RoundTrip time.Duration
	// Queues gives each queue's priority. With none there is only "default".
	Queues map[string]int
	// Limits must name Window and Burst on each rate, and not on the limit.
	Limits map[string]throttle.Limit
	// ProTenants are in the tier [Pro] at each limit that has it.
	ProTenants Tenants
	// Members are those of the pool that each need with AnyOf asks for.
	Members []string
	Types   []TaskType
	Loads   []Load
	API     API
	// Changes are in order of time.
	Changes []Change
	Faults  []Fault
}

// Pro is the name of the tier that [Scenario.ProTenants] are in.
const Pro = "pro"

// Tenants are those numbered from First, Count in all.
type Tenants struct{ First, Count int }

func (t Tenants) has(tenant int) bool { return tenant >= t.First && tenant < t.First+t.Count }

// TenantKey gives a tenant's key at the limits that count each tenant apart.
func TenantKey(tenant int) string { return fmt.Sprintf("t%d", tenant) }

// A TaskType makes one call to the API. One with no Needs does local work, which always succeeds.
type TaskType struct {
	Name string
	// Queue is "default" if it is empty.
	Queue  string
	Needs  []Need
	Urgent bool
	// Takes is how long the API works on a call that it accepts.
	Takes    time.Duration
	MaxRetry int
	Policy   Policy
}

func (t TaskType) queue() string { return cmp.Or(t.Queue, "default") }

// A Need puts a type under one limit.
type Need struct {
	Limit     string
	PerTenant bool
	// AnyOf makes the key whichever of [Scenario.Members] has room.
	AnyOf bool
	// Cost is 1 if it is zero.
	Cost int64
	// Refund is the part of the cost that is settled back after an accepted call.
	Refund int64

	// member is set by the checks, to speak of one member of the pool.
	member string
}

// at gives the need as it is for a call that has a member, if it asks for the pool.
func (n Need) at(member string) Need {
	if n.AnyOf {
		n.member = member
	}
	return n
}

func (t TaskType) hasPool() bool {
	return slices.ContainsFunc(t.Needs, func(n Need) bool { return n.AnyOf })
}

// A Load is Each jobs for each of some tenants, who take turns. The first comes at At, and the rest Every apart.
type Load struct {
	Type      string
	Tenants   Tenants
	Each      int
	At, Every time.Duration
	Via       Route
}

// A Route is the way in which a load's jobs reach their limits.
type Route string

const (
	// StockClient enqueues tasks with asynq's client. It is the default.
	StockClient Route = ""
	// SluiceClient enqueues tasks with a scheduler.Client.
	SluiceClient Route = "scheduler.Client"
	// Direct calls Limiter.Wait, in a process that the load has to itself.
	Direct Route = "Limiter.Wait"
	// DirectWithCancels is like Direct, but every third job cancels its first permit and waits again.
	DirectWithCancels Route = "Limiter.Wait and Cancel"
)

func (r Route) isDirect() bool { return r == Direct || r == DirectWithCancels }

// API is how the API behaves. The zero value accepts every call.
type API struct {
	// Jitter is the most by which a call is delayed on its way.
	Jitter time.Duration
	// Allows is the most calls that it accepts in any second, for each tenant or for all. Zero is no bound.
	Allows    int
	PerTenant bool
	// NamesWait puts Retry-After on each 429.
	NamesWait bool
	Troubles  []Trouble
}

// A Change is an operator's change to a limit, or to one Key of it.
type Change struct {
	Kind       ChangeKind
	At         time.Duration
	Limit, Key string
	// Rates are for Set and Reload. They have the periods and windows of those that they replace.
	Rates []throttle.Rate
}

// ChangeKind says what a [Change] does.
type ChangeKind string

// All but Reload are the Limiter's methods. Reload gives every worker a config with other rates.
const (
	Set    ChangeKind = "set"
	Reset  ChangeKind = "reset"
	Pause  ChangeKind = "pause"
	Resume ChangeKind = "resume"
	Reload ChangeKind = "reload"
)

// A Fault befalls one Worker, numbered from 0, or else Redis.
type Fault struct {
	Kind    FaultKind
	At, For time.Duration
	Worker  int
}

func (f Fault) span() span { return span{f.At, f.At + f.For} }

// FaultKind says what a [Fault] does.
type FaultKind string

const (
	// Kill ends a worker without a word, and starts another when the fault ends.
	Kill FaultKind = "kill"
	// Restart shuts a worker down, and starts another when the fault ends.
	Restart FaultKind = "restart"
	// Freeze holds all that a worker sends and receives, to Redis and to the API. Its timers run on.
	Freeze FaultKind = "freeze"
	// LoseReplies cuts a connection in place of one in ten of Redis's replies.
	LoseReplies FaultKind = "lose replies"
	// RestartRedis takes Redis away, and brings it back with its data and no scripts.
	RestartRedis FaultKind = "restart Redis"
	// EmptyRedis is like RestartRedis, but the data is gone too.
	EmptyRedis FaultKind = "empty Redis"
)

func (s *Scenario) typeNamed(name string) *TaskType {
	return &s.Types[slices.IndexFunc(s.Types, func(t TaskType) bool { return t.Name == name })]
}

func (s *Scenario) hasFault(kind FaultKind) bool { return s.countFaults(kind) > 0 }

func (s *Scenario) countFaults(kind FaultKind) (count int) {
	for _, fault := range s.Faults {
		if fault.Kind == kind {
			count++
		}
	}
	return count
}

// longestCall is the most time from a call's start to its acceptance.
func (s *Scenario) longestCall() (longest time.Duration) {
	for _, taskType := range s.Types {
		longest = max(longest, taskType.Takes)
	}
	return longest + s.API.Jitter
}

// tierOf gives a tenant's tier at a limit, if it has one.
func (s *Scenario) tierOf(limit string, tenant int) string {
	if _, tiered := s.Limits[limit].Tiers[Pro]; tiered && s.ProTenants.has(tenant) {
		return Pro
	}
	return ""
}

// A span is the time from one moment up to another.
type span struct{ from, to time.Duration }

func (s span) has(t time.Duration) bool { return t >= s.from && t < s.to }
func (s span) overlaps(o span) bool     { return s.from < o.to && o.from < s.to }

func (s span) widened(before, after time.Duration) span { return span{s.from - before, s.to + after} }
