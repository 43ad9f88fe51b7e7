package statusview

import (
	"cmp"
	"fmt"
	"math"
	"strconv"

	"github.com/sluice/sluice/internal/redact"
	"github.com/sluice/sluice/throttle"
)

// Condition says in a few words how an API holds a key back. It is empty if the API does not.
func Condition(api *throttle.APIState) string {
	switch {
	case api == nil:
		return ""
	case api.OutOfCredit:
		return "out of credit"
	case api.Unauthorized:
		return "refusing the credentials"
	case !api.DownSince.IsZero():
		return "down"
	case api.LearntRate > 0:
		// Not "slowed": a learnt rate climbs back to the declared one, and stays there a while.
		return "paced at " + rate(api.LearntRate)
	default:
		return ""
	}
}

// Words gives the API's latest status and message, safe for a terminal.
func Words(api throttle.APIState) string {
	if api.Status == 0 { // The message says why there was no reply. A handler's own pushback has none.
		return cmp.Or(redact.Printable(api.Message), "no details were given")
	}
	return fmt.Sprint("HTTP ", api.Status) + when(api.Message != "", ": "+redact.Printable(api.Message))
}

// Subject names the limit, and the key if there is one, that a state is about.
func Subject(api throttle.APIState) string {
	return "limit " + escape(api.Limit) + when(!api.AllKeys && api.Key != "", ", key "+escape(api.Key))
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
			key = allKeys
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
