package limit

import (
	"cmp"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/limit/hint"
	"github.com/sluice/sluice/internal/limit/ledger"
)

// Declaration is one limit as a program declares it.
type Declaration struct {
	// Source is the throttle.Limit that it was made from, a type that this package cannot name.
	Source any
	Rules  *Rules // with no live change
	// WithLive layers operators' values over Rules. A value that does not fit is left out, and its error given.
	WithLive func(values map[Scope]string) (*Rules, map[Scope]error)
	// Unit says which of an API's reply headers describe the limit.
	Unit     string
	MaxPause time.Duration
	// Adapt learns the API's real rate, and Breaker holds calls while the API is down.
	Adapt, Breaker bool
	// Replies are the user's rules for reading replies.
	Replies []hint.Rule
}

// Scope is what a live value changes: a key, a tier or, with neither, the whole limit.
type Scope struct{ Key, Tier string }

func (s Scope) String() string {
	switch {
	case s.Key != "":
		return fmt.Sprintf("key %q", s.Key)
	case s.Tier != "":
		return fmt.Sprintf("tier %q", s.Tier)
	}
	return "the limit"
}

// Bounds are what holds one key.
type Bounds struct {
	Spec ledger.Spec
	// Weight is the key's claim on the other limits of its calls, or 0 if it has none of its own.
	Weight float64
	Live   bool // an operator has changed them
}

// Rules are the bounds of all of a limit's keys. They are not changed once in use.
type Rules struct {
	Base          *Bounds
	ByKey, ByTier map[string]*Bounds
	// OnTier gives the bounds of one of ByKey's keys in a tier.
	OnTier func(key string, tier *Bounds) *Bounds
	// Observe means that the limit counts, and holds nothing.
	Observe bool
	// Weighted means that some of the bounds have a weight.
	Weighted bool
	// Outage means that every call has to pass the ledger of the whole limit.
	Outage bool
	// FailingTypes are the types of task that have to pass a ledger of their own.
	FailingTypes []string

	// onTier caches OnTier by Scope. Working out every pair at each change would be too slow.
	onTier sync.Map
	// pauses hold when each operator's pause ends, or UntilResumed. The key "" is the whole limit.
	pauses map[string]int64
}

// UntilResumed is the end of a pause that has none.
const UntilResumed = math.MaxInt64

// Of gives the bounds of a key in a tier, which may be empty or unknown.
func (r *Rules) Of(key, tier string) *Bounds {
	own, ofTier := r.ByKey[key], r.ByTier[tier]
	if own == nil || ofTier == nil {
		return cmp.Or(own, ofTier, r.Base)
	}
	both, cached := r.onTier.Load(Scope{key, tier})
	if !cached {
		both, _ = r.onTier.LoadOrStore(Scope{key, tier}, r.OnTier(key, ofTier))
	}
	return both.(*Bounds)
}

// PausedUntil gives the later of a key's own pause and its limit's, or 0.
func (r *Rules) PausedUntil(key string) int64 { return max(r.pauses[""], r.pauses[key]) }

// LimitPause gives when an operator's pause of the whole limit ends, or 0.
func (r *Rules) LimitPause() int64 { return r.pauses[""] }

// RulesOf gives a limit's rules with the live changes last seen, or nil for an unknown limit.
func (r *Registry) RulesOf(limit string) *Rules {
	if lim := r.limits()[limit]; lim != nil {
		return lim.rules.Load()
	}
	return nil
}

// InForce gives the bounds of a need by those rules, or nil for an unknown limit.
func (r *Registry) InForce(need Need) *Bounds {
	if rules := r.RulesOf(need.Limit); rules != nil {
		return rules.Of(need.Key, need.Tier)
	}
	return nil
}

// Pace is the time that a call with these needs takes from the slowest of its rates.
func (r *Registry) Pace(needs ...Need) (pace time.Duration) {
	if pool := PoolOf(needs); pool != "" {
		return r.poolPace(needs, pool)
	}
	const mostPeriods = 100 // so that an absurd cost cannot overflow
	for _, need := range needs {
		if b := r.InForce(need); b != nil && !r.Observes(need.Limit) {
			for _, w := range b.Spec.WindowsFor(need.Urgent) {
				pace = max(pace, time.Duration(float64(w.Period)*min(float64(need.Tokens())/float64(w.Count), mostPeriods)))
			}
		}
	}
	return pace
}
