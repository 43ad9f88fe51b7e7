package config

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/program/schema"
	"github.com/sluice/sluice/throttle"
)

func readLimits(v value) map[string]throttle.Limit {
	limits := map[string]throttle.Limit{}
	for _, entry := range v.entries() {
		limits[entry.name] = readLimit(entry)
	}
	return limits
}

func readLimit(v value) throttle.Limit {
	f := v.fields(schema.Limit)
	window := readWindow(f["window"])
	limit := throttle.Limit{
		Rates:       readRates(f["rate"], window),
		Window:      window,
		Burst:       f["burst"].number(0),
		Timezone:    f["timezone"].word(""),
		Margin:      f["margin"].duration(0, 0),
		Concurrency: int(f["concurrency"].number(0)),
		Unit:        f["unit"].choice(),
		MaxPause:    f["max_pause"].duration(0, 1),
		Adapt:       f["adapt"].optionalBoolean(),
		Breaker:     f["breaker"].optionalBoolean(),
		Mode:        throttle.Mode(f["mode"].choice()),
		Tiers:       readOverrides(f["tiers"], window),
		Overrides:   readOverrides(f["overrides"], window),
	}
	if limit.Unit == "requests" {
		limit.Unit = ""
	}
	if reserve := readReserve(f["reserve"]); reserve != nil {
		limit.Reserve = *reserve
	}
	checkLimit(v, f, limit)
	checkMargin(f["margin"], limit)
	// Make a limiter to check the name, since package throttle has the rule for names.
	if limiter, err := Offline(map[string]throttle.Limit{v.name: {Concurrency: 1}}); err != nil {
		v.check(errors.Unwrap(err))
	} else {
		limiter.Close()
	}
	return limit
}

// checkMargin refuses a margin that would halve some rate or worse, as 50s does where 50ms was meant.
func checkMargin(v value, limit throttle.Limit) {
	rates := slices.Clone(limit.Rates)
	for _, overrides := range []map[string]throttle.Override{limit.Tiers, limit.Overrides} {
		for _, name := range slices.Sorted(maps.Keys(overrides)) {
			rates = append(rates, overrides[name].Rates...)
		}
	}
	for _, rate := range rates {
		if rate.Per > 0 && limit.Margin >= rate.Per {
			v.fail(fmt.Sprintf("would let %s through only %d in each %v; write a margin shorter than the period, such as %v, or a lower rate",
				rate, rate.Count, rate.Per+limit.Margin, min(50*time.Millisecond, rate.Per/10)))
		}
	}
}

// readOverrides reads a limit's tiers, or the overrides of its keys.
func readOverrides(v value, window throttle.Window) map[string]throttle.Override {
	if !v.present() {
		return nil
	}
	overrides := map[string]throttle.Override{}
	for _, entry := range v.entries() {
		f := entry.fields(schema.Override)
		overrides[entry.name] = throttle.Override{
			Rates:       readRates(f["rate"], window),
			Concurrency: int(f["concurrency"].number(0)),
			Weight:      readWeight(f["weight"]),
			Reserve:     readReserve(f["reserve"]),
		}
	}
	return overrides
}

// checkLimit reports what package throttle refuses. That names one fault at a
// time, so each faulty part is taken out of a copy, and the rest checked again.
func checkLimit(v value, f map[string]value, limit throttle.Limit) {
	if anyFaulty(f["rate"], f["window"], f["burst"], f["concurrency"]) {
		limit = withoutBounds(limit)
	}
	limit.Tiers, limit.Overrides = maps.Clone(limit.Tiers), maps.Clone(limit.Overrides)
	whole := true // no tier or override has been taken out
	for range maxFaults + 1 {
		fault, ok := errors.AsType[*throttle.FieldError](limit.Validate())
		switch {
		case !ok:
			return
		case fault.Key != "":
			reportOverride(f["overrides"].entry(fault.Key), fault)
			delete(limit.Overrides, fault.Key)
			whole = false
		case fault.Tier != "":
			reportOverride(f["tiers"].entry(fault.Tier), fault)
			delete(limit.Tiers, fault.Tier)
			whole = false
		case !whole && (fault.Field == "burst" || fault.Field == "timezone"):
			return // it may be there for the part that was taken out
		default:
			if field := f[fault.Field]; field.present() {
				field.check(fault.Err)
			} else if !v.faulty() {
				v.check(fault)
			}
			limit = withoutField(limit, fault.Field)
		}
	}
}

// withoutField takes out a field, and all that cannot be judged without it.
func withoutField(limit throttle.Limit, field string) throttle.Limit {
	switch field {
	case "margin":
		limit.Margin = 0
	case "max_pause":
		limit.MaxPause = 0
	case "reserve":
		limit.Reserve = 0
	case "timezone":
		if limit.Timezone == "" { // the fault is in a rate's own zone
			return withoutBounds(limit)
		}
		limit.Timezone = ""
	case "burst":
		if limit.Burst == 0 {
			return withoutBounds(limit)
		}
		limit.Burst, limit.Reserve = 0, 0
	default:
		return withoutBounds(limit)
	}
	return limit
}

// withoutBounds keeps the fields that do not depend on the limit's rates.
func withoutBounds(limit throttle.Limit) throttle.Limit {
	return throttle.Limit{Concurrency: 1, Margin: limit.Margin, MaxPause: limit.MaxPause}
}

// reportOverride reports the fault of a tier or key at the line that it is about, if there is one.
func reportOverride(owner value, fault *throttle.FieldError) {
	if owner.faulty() {
		return
	}
	switch field := owner.entry(fault.Field); {
	case fault.Key != "" && fault.Tier != "":
		owner.check(fmt.Errorf("in tier %q: %s: %w", fault.Tier, fault.Field, fault.Err))
	case field.present():
		field.check(fault.Err)
	default: // the field is inherited, or missing
		owner.check(fmt.Errorf("%s: %w", fault.Field, fault.Err))
	}
}

func (c *Config) observedLimits() (names []string) {
	for name, limit := range c.Limits {
		if limit.Mode == throttle.Observe {
			names = append(names, name)
		}
	}
	return names
}

// Offline returns a limiter that can reach no Redis, for asking what bounds a key has.
func Offline(limits map[string]throttle.Limit) (*throttle.Limiter, error) {
	return throttle.New(nowhere(), throttle.Config{Limits: limits})
}

var nowhere = sync.OnceValue(func() *redis.Client {
	return redis.NewClient(&redis.Options{Dialer: func(context.Context, string, string) (net.Conn, error) {
		return nil, errors.ErrUnsupported
	}})
})

func readRates(v value, window throttle.Window) []throttle.Rate {
	var rates []throttle.Rate
	for _, item := range v.list() {
		rates = append(rates, readRate(item, window))
	}
	return rates
}

// readRate reads 10/s, or a mapping that gives one rate a window other than its limit's.
func readRate(v value, window throttle.Window) throttle.Rate {
	if !v.isMapping() {
		return readRateText(v, window)
	}
	f := v.fields(schema.Rate)
	ownWindow := readWindow(f["window"])
	rate := readRateText(f["rate"].required(), cmp.Or(ownWindow, window))
	rate.Window = ownWindow
	rate.Burst = f["burst"].number(0)
	rate.Timezone = f["timezone"].word("")
	return rate
}

var fractionalCount = regexp.MustCompile(`^\d*\.\d*[1-9]`)

// readRateText refuses a fraction in a fixed window: it lengthens the period, which moves the window's edges.
func readRateText(v value, window throttle.Window) throttle.Rate {
	text := v.word("")
	rate, err := throttle.ParseRate(text)
	v.check(err)
	if window == throttle.Fixed && fractionalCount.MatchString(text) {
		v.fail(fmt.Sprintf("a fixed window needs a whole number; write %s if those are the API's windows, or else window: sliding", rate))
	}
	return rate
}

func readWindow(v value) throttle.Window {
	return throttle.Window(v.choice())
}
