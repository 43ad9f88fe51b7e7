package throttle

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/ledger"
)

// layer puts an override on top of the bounds beneath it.
func (l Limit) layer(under *limit.Bounds, o Override, scope limit.Scope) (*limit.Bounds, *FieldError) {
	if err := o.check(scope); err != nil {
		return nil, err
	}
	b := &limit.Bounds{
		Live: under.Live, Weight: cmp.Or(o.Weight, under.Weight),
		Spec: ledger.Spec{Margin: l.Margin, Slots: cmp.Or(o.Concurrency, under.Spec.Slots)},
	}
	if len(o.Rates) == 0 {
		b.Spec.Windows = under.Spec.Windows
	}
	replaced := ratesOf(under)
	for _, rate := range o.Rates {
		rate = l.fill(rate, replaced)
		window, err := windowOf(rate)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(b.Spec.Windows, func(w ledger.Window) bool { return w.Name() == window.Name() }) {
			return nil, fieldErrorf("rate", "%s has the same period as another rate: keep the smaller", rate)
		}
		b.Spec.Windows = append(b.Spec.Windows, window)
	}
	reserve := *cmp.Or(o.Reserve, &under.Spec.Reserve)
	if err := checkReserve(b, reserve); err != nil {
		return nil, err
	}
	b.Spec = b.Spec.WithReserve(reserve)
	return b, nil
}

// check refuses what is wrong whatever lies beneath.
func (o Override) check(scope limit.Scope) *FieldError {
	wholeLimit := scope == limit.Scope{}
	switch {
	case o.isEmpty():
		return fieldErrorf("rate", "an override needs a rate or a concurrency, or else a weight or a reserve")
	case len(o.Rates) > maxRates:
		return fieldErrorf("rate", "there are %d rates, and a limit has at most %d", len(o.Rates), maxRates)
	case o.Concurrency < 0 || o.Concurrency > maxConcurrency:
		return fieldErrorf("concurrency", "%d is not from 1 to %d", o.Concurrency, maxConcurrency)
	case o.Weight != 0 && !(o.Weight >= minWeight && o.Weight <= maxWeight):
		return fieldErrorf("weight", "%g is not from %g to %g", o.Weight, minWeight, maxWeight)
	case o.Weight != 0 && wholeLimit:
		return fieldErrorf("weight", "only a key or a tier has one")
	case o.Reserve != nil && !(*o.Reserve >= 0 && *o.Reserve < 1):
		return fieldErrorf("reserve", "%.6g%% is not from 0 to below 100%%", 100**o.Reserve)
	case o.Mode != "" && o.Mode != Enforce && o.Mode != Observe:
		return fieldErrorf("mode", "%q is not %s or %s", o.Mode, Enforce, Observe)
	case o.Mode != "" && !wholeLimit:
		return fieldErrorf("mode", "only a whole limit has one")
	}
	return nil
}

func (o Override) isEmpty() bool {
	return len(o.Rates) == 0 && o.Concurrency == 0 && o.Weight == 0 && o.Reserve == nil && o.Mode == ""
}

// checkReserve refuses a share that leaves urgent calls, or the others, less than one token or slot.
func checkReserve(b *limit.Bounds, share float64) *FieldError {
	if share == 0 {
		return nil
	}
	const rounding = 1e-9
	side, least := "urgent calls", int64(math.Ceil(1/min(share, 1-share)-rounding))
	if share > 0.5 {
		side = "the other calls"
	}
	tooSmall := func(what, unit string) *FieldError {
		return fieldErrorf("reserve", "%.6g%% of %s leaves no whole %s for %s: it needs at least %d", 100*share, what, unit, side, least)
	}
	for _, rate := range ratesOf(b) {
		if rate.Count < least {
			return tooSmall(rate.String(), "token")
		}
		if rate.Window == Bucket && rate.Burst < least {
			return tooSmall(fmt.Sprintf("a burst of %d", rate.Burst), "token")
		}
	}
	if slots := int64(b.Spec.Slots); slots > 0 && slots < least {
		return tooSmall(fmt.Sprintf("a concurrency of %d", slots), "slot")
	}
	return nil
}

// overrideOf gives the bounds as an Override that sets them all.
func overrideOf(b *limit.Bounds) Override {
	o := Override{Rates: ratesOf(b), Concurrency: b.Spec.Slots, Weight: b.Weight}
	if b.Spec.Reserve > 0 {
		o.Reserve = new(b.Spec.Reserve)
	}
	return o
}

// fill takes what a rate leaves out from the rate that it replaces, else from the limit.
func (l Limit) fill(r Rate, under []Rate) Rate {
	like := Rate{Window: cmp.Or(l.Window, Sliding)}
	if r.Months > 0 {
		like.Window = Fixed
	}
	if i := slices.IndexFunc(under, func(u Rate) bool { return u.Per == r.Per && u.Months == r.Months }); i >= 0 {
		like = under[i]
	}
	r.Window = cmp.Or(r.Window, like.Window)
	if r.Window == Bucket {
		r.Burst = cmp.Or(r.Burst, like.Burst, l.Burst, 1)
	}
	if r.followsCalendar() {
		r.Timezone = cmp.Or(r.Timezone, like.Timezone, l.Timezone)
	}
	return r
}

func windowOf(r Rate) (ledger.Window, *FieldError) {
	w := ledger.Window{Count: r.Count, Size: r.Count, Period: r.Per, Months: r.Months, Timezone: r.Timezone}
	if err := r.check(); err != nil {
		return w, fieldErrorf("rate", "%s: %w", r, err)
	}
	switch r.Window {
	case Sliding:
		w.Kind = ledger.Sliding
	case Fixed:
		w.Kind = ledger.Fixed
	case Bucket:
		w.Kind, w.Size = ledger.Drains, r.Burst
	default:
		return w, unknownWindow(r.Window)
	}
	zone, err := time.LoadLocation(r.Timezone)
	switch {
	case r.Months > 0 && r.Window != Fixed:
		return w, fieldErrorf("window", "%s counts calendar months, so it must be %s", r, Fixed)
	case r.Burst != 0 && r.Window != Bucket:
		return w, fieldErrorf("burst", "only a %s window has one, and %s is %s", Bucket, r, r.Window)
	case w.Size < 1 || w.Size > maxCount || float64(w.Size)/float64(r.Count)*float64(r.Per) > float64(maxPeriod):
		return w, fieldErrorf("burst", "%d must be at least 1, and refill at %s within %d days", r.Burst, r, maxPeriod/ledger.Day)
	case r.Timezone != "" && !r.followsCalendar():
		return w, fieldErrorf("timezone", "only a %s window of whole days or months has one, and %s is not", Fixed, r)
	case err != nil || zone == time.Local: // Local differs from one worker to the next
		return w, fieldErrorf("timezone", "%q is not an IANA name such as America/Los_Angeles", r.Timezone)
	}
	w.Zone = zone
	return ledger.NewWindow(w), nil
}

// ratesOf undoes windowOf.
func ratesOf(b *limit.Bounds) (rates []Rate) {
	for _, w := range b.Spec.Windows {
		r := Rate{Count: w.Count, Per: w.Period, Months: w.Months, Window: Sliding, Timezone: w.Timezone}
		switch w.Kind {
		case ledger.Fixed:
			r.Window = Fixed
		case ledger.Drains:
			r.Window, r.Burst = Bucket, w.Size
		}
		if w.Months > 0 {
			r.Per = 0
		}
		rates = append(rates, r)
	}
	return rates
}
