package statusview

import (
	"cmp"
	"fmt"
	"math"
	"strconv"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/ledger"
	"github.com/sluice/sluice/internal/redact"
	"github.com/sluice/sluice/internal/status/report"
	"github.com/sluice/sluice/throttle"
)

// Condition says in a few words how an API holds its scope back. It is empty if the API does not.
func Condition(api *throttle.APIState) string {
	switch {
	case api == nil:
		return ""
	case !api.DownSince.IsZero():
		return breakerOf(*api).Condition(isWhole(*api))
	case api.LearntRate > 0:
		// Not "slowed": a learnt rate climbs back to the declared one, and stays there a while.
		return "paced at " + rate(api.LearntRate)
	default:
		return ""
	}
}

func breakerOf(api throttle.APIState) ledger.BreakerState {
	switch {
	case api.OutOfCredit:
		return ledger.OpenForCredit
	case api.Unauthorized:
		return ledger.OpenUnauthorized
	case api.Refusing:
		return ledger.OpenRefusing
	default:
		return ledger.Open
	}
}

func isWhole(api throttle.APIState) bool { return part(api) == "" }

// part names the task type or the key that a state is about. It is empty for a whole limit.
func part(api throttle.APIState) string {
	if api.Type != "" {
		return "type " + escape(api.Type)
	}
	return when(!api.AllKeys && api.Key != "", "key "+escape(api.Key))
}

// Outage says what an open breaker shows, and of what, such as "the API is failing for key acme".
func Outage(api throttle.APIState) string {
	return "the API is " + Condition(&api) + when(!isWhole(api), " for "+part(api))
}

// heldParts has sentences for the keys and task types that are held, under limits that are not held as a whole.
func heldParts(status report.Status) (notes []string) {
	var troubled int
	keys, types, down := map[string]int64{}, map[string][]string{}, map[string]bool{}
	for _, api := range status.APIs {
		if Condition(&api) != "" {
			troubled++
		}
		switch {
		case api.DownSince.IsZero():
		case isWhole(api):
			down[api.Limit] = true
		case api.Type != "":
			types[api.Limit] = append(types[api.Limit], "Calls are failing for "+part(api)+" of limit "+escape(api.Limit)+". Other types are not held.")
		default:
			keys[api.Limit]++
		}
	}
	for _, l := range status.Limits {
		if down[l.Name] {
			continue
		}
		if failing := keys[l.Name]; failing > 0 {
			notes = append(notes, fmt.Sprintf("Calls are failing for %s%d of at least %d keys of limit %s. Other keys are not held.",
				when(troubled >= limit.MostTroubled, "at least "), failing, max(l.KeyCount, failing), escape(l.Name)))
		}
		notes = append(notes, types[l.Name]...)
	}
	return notes
}

// Words gives the API's latest status and message, safe for a terminal.
func Words(api throttle.APIState) string {
	if api.Status == 0 { // The message says why there was no reply. A handler's own pushback has none.
		return cmp.Or(redact.Printable(api.Message), "no details were given")
	}
	return fmt.Sprint("HTTP ", api.Status) + when(api.Message != "", ": "+redact.Printable(api.Message))
}

// Subject names the limit, and the key or task type if there is one, that a state is about.
func Subject(api throttle.APIState) string {
	return "limit " + escape(api.Limit) + when(!isWhole(api), ", "+part(api))
}

// rate uses the shortest unit in which there is a whole token.
func rate(perSecond float64) string {
	n, unit := perSecond, "/s"
	if n < 1 {
		n, unit = n*60, "/min"
	}
	if n < 1 {
		n, unit = n*60, "/h"
	}
	if n >= 100 {
		return strconv.FormatFloat(math.Round(n), 'f', 0, 64) + unit
	}
	return strconv.FormatFloat(n, 'g', 3, 64) + unit
}

func (p *page) apis(states []throttle.APIState) {
	p.table(len(states), "API", "KEY", "STATE", "LAST SAID")
	for _, api := range states {
		key := keyOr(api.Key, none)
		if api.AllKeys {
			key = allKeys + when(api.Type != "", ", "+part(api))
		}
		p.row(escape(api.Limit), key, p.apiState(api), p.lastSaid(api))
	}
}

func (p *page) apiState(api throttle.APIState) string {
	condition := Condition(&api)
	switch {
	case condition == "":
		return none
	case api.DownSince.IsZero():
		return condition
	case api.NextProbe.After(p.now):
		return condition + " for " + p.since(api.DownSince) + ", next probe in " + duration(api.NextProbe.Sub(p.now))
	default:
		return condition + " for " + p.since(api.DownSince) + ", a probe is due"
	}
}

func (p *page) lastSaid(api throttle.APIState) string {
	if api.SaidAt.IsZero() {
		return none
	}
	return Words(api) + " (" + p.since(api.SaidAt) + " ago)"
}
