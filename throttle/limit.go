package throttle

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/ledger"
)

const (
	maxRates       = 8
	maxConcurrency = 100_000
	maxMargin      = time.Hour

	minWeight, maxWeight = 0.01, 1000.0
)

// Limit bounds each of its keys on its own. It needs a rate, a concurrency or both.
type Limit struct {
	// Rates all apply at once: a call takes from all of them or from none. At most 8.
	Rates []Rate
	// Window, Burst and Timezone are the defaults for the rates that they suit.
	Window   Window
	Burst    int64
	Timezone string
	// Margin makes each token count that much longer, for jitter on the way to the API.
	Margin time.Duration
	// Concurrency is the most calls at once, over all processes. Zero is no bound.
	Concurrency int
	// Unit says which of an API's reply headers describe this limit: "" for
	// requests, or "tokens", "input-tokens" or "output-tokens".
	Unit string
	// MaxPause caps a pause that the API asks for. The default is an hour.
	MaxPause time.Duration
	// Adapt finds the API's real rate from its pushbacks, never above Rates. It is on unless it is new(false).
	Adapt *bool
	// Breaker holds calls while the API is down, and probes it now and then. It is on unless it is new(false).
	Breaker *bool
	// Replies say what the API's replies mean. The first that matches wins, ahead of the built-in rules.
	Replies []Reply
	// Reserve is the share of each rate and of the concurrency that only urgent calls may use, such as 0.2.
	// It must leave a whole token or slot on either side. See [Need.Urgent].
	Reserve float64
	// Mode is [Enforce] unless it is [Observe].
	Mode Mode
	// Tiers change the limit for the keys whose calls name them; see [Need.Tier]. A name has 1 to 64 bytes.
	Tiers map[string]Override
	// Overrides change the limit for single keys. What one sets outranks the key's tier.
	Overrides map[string]Override
}

// Override replaces the values of a limit that it sets. A rate with no
// Window counts in the same way as the rate of that period which it replaces.
type Override struct {
	Rates       []Rate `json:"rates,omitempty"`
	Concurrency int    `json:"concurrency,omitzero"`
	// Weight is a key's or tier's claim on the other limits of its calls, from 0.01 to 1000. Tenants
	// that wait at a limit which they share get its tokens in proportion to their weights. The default is 1.
	Weight float64 `json:"weight,omitzero"`
	// Reserve replaces [Limit.Reserve], and new(0.0) turns it off.
	Reserve *float64 `json:"reserve,omitempty"`
	// Mode replaces [Limit.Mode]. It is only for a [Limiter.Set] of the whole limit.
	Mode Mode `json:"mode,omitzero"`
}

// FieldError says which part of a [Limit] is wrong.
type FieldError struct {
	// Field is named as in the config file: rate, window, burst, timezone,
	// margin, concurrency, unit, max_pause, replies, weight, reserve, mode, tiers or overrides.
	Field string
	// Key is that of the override which holds the field, if one does.
	Key string
	Err error
	// Tier is the one that holds the field or, with a Key, the one that the override does not fit on.
	Tier string
}

func (e *FieldError) Error() string {
	text := fmt.Sprintf("%s: %v", e.Field, e.Err)
	if e.Tier != "" {
		text = fmt.Sprintf("tier %q: %s", e.Tier, text)
	}
	if e.Key != "" {
		text = fmt.Sprintf("override %q: %s", e.Key, text)
	}
	return text
}

func (e *FieldError) Unwrap() error { return e.Err }

func fieldErrorf(field, format string, args ...any) *FieldError {
	return &FieldError{Field: field, Err: fmt.Errorf(format, args...)}
}

// Validate gives a [*FieldError] for the first thing that [New] would refuse.
func (l Limit) Validate() error {
	if _, err := l.compile(); err != nil {
		return err
	}
	return nil
}

func (l Limit) checkOwnFields() *FieldError {
	switch {
	case len(l.Rates) == 0 && l.Concurrency == 0:
		return &FieldError{Field: "rate", Err: errors.New("a limit needs a rate or a concurrency")}
	case !slices.Contains([]Window{"", Sliding, Fixed, Bucket}, l.Window):
		return unknownWindow(l.Window)
	case l.Margin < 0 || l.Margin > maxMargin:
		return fieldErrorf("margin", "%s is not from 0 to %s", l.Margin, maxMargin)
	case l.MaxPause < 0 || l.MaxPause > maxPeriod:
		return fieldErrorf("max_pause", "%s is not from 0 to %d days", l.MaxPause, maxPeriod/ledger.Day)
	case !slices.Contains([]string{"", "tokens", "input-tokens", "output-tokens"}, l.Unit):
		return fieldErrorf("unit", "%q is not tokens, input-tokens or output-tokens; leave it out for requests", l.Unit)
	}
	return checkReplies(l.Replies)
}

func unknownWindow(w Window) *FieldError {
	return fieldErrorf("window", "%q is not %s, %s or %s", w, Sliding, Fixed, Bucket)
}

// compile checks the limit and works out the bounds of its keys.
func (l Limit) compile() (*limit.Rules, *FieldError) {
	if err := l.checkOwnFields(); err != nil {
		return nil, err
	}
	base, err := l.layer(&limit.Bounds{}, Override{Rates: l.Rates, Concurrency: l.Concurrency, Reserve: &l.Reserve, Mode: l.Mode}, limit.Scope{})
	if err != nil {
		return nil, err
	}
	compiled := l.newRules(base, l.Mode, nil)
	all, tiers := ratesOf(base), slices.Sorted(maps.Keys(l.Tiers))
	for _, tier := range tiers {
		if err := checkTierName(tier); err != nil {
			return nil, err
		}
		if compiled.ByTier[tier], err = l.layer(base, l.Tiers[tier], limit.Scope{Tier: tier}); err != nil {
			err.Tier = tier
			return nil, err
		}
		all = append(all, ratesOf(compiled.ByTier[tier])...)
	}
	for _, key := range slices.Sorted(maps.Keys(l.Overrides)) {
		if key == "" || len(key) > MaxKeyBytes {
			return nil, fieldErrorf("overrides", "a key must have 1 to %d bytes, and one has %d", MaxKeyBytes, len(key))
		}
		if compiled.ByKey[key], err = l.layer(base, l.Overrides[key], limit.Scope{Key: key}); err != nil {
			err.Key = key
			return nil, err
		}
		for _, tier := range tiers {
			if _, err := l.layer(compiled.ByTier[tier], l.Overrides[key], limit.Scope{Key: key}); err != nil {
				err.Key, err.Tier = key, tier
				return nil, err
			}
		}
		all = append(all, ratesOf(compiled.ByKey[key])...)
	}
	if l.Burst != 0 && !slices.ContainsFunc(all, func(r Rate) bool { return r.Window == Bucket }) {
		return nil, fieldErrorf("burst", "only a %s window has one", Bucket)
	}
	if l.Timezone != "" && !slices.ContainsFunc(all, Rate.followsCalendar) {
		return nil, fieldErrorf("timezone", "only a %s window of whole days or months has one", Fixed)
	}
	compiled.Weighted = anyWeight(compiled)
	return compiled, nil
}
