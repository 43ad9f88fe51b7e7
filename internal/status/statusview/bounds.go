package statusview

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/status/report"
	"github.com/sluice/sluice/throttle"
)

// NotEnforced is said wherever an observed limit is shown.
const NotEnforced = "NOT ENFORCED (mode observe)"

// Bounds says what a limit, tier or key allows.
func Bounds(bounds throttle.Override) string {
	var rates []string
	for _, rate := range bounds.Rates {
		text := rate.String()
		switch rate.Window {
		case throttle.Fixed:
			text = strings.TrimSpace(text + " fixed " + rate.Timezone)
		case throttle.Bucket:
			text += fmt.Sprintf(" bucket of %d", rate.Burst)
		}
		rates = append(rates, text)
	}
	parts := []string{allowance(rates, bounds.Concurrency), when(bounds.Weight > 0, "weight "+decimal(bounds.Weight))}
	if bounds.Reserve != nil {
		parts = append(parts, "reserve "+percent(*bounds.Reserve))
	}
	return list(parts...)
}

func allowance(rates []string, concurrency int) string {
	return list(list(rates...), when(concurrency > 0, fmt.Sprint(concurrency, " at once")))
}

// list joins the parts that are not empty.
func list(parts ...string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(parts), func(part string) bool { return part == "" }), ", ")
}

// decimal leaves out the digits that only binary fractions add.
func decimal(n float64) string { return strconv.FormatFloat(n, 'g', 10, 64) }

func percent(share float64) string { return decimal(100*share) + "%" }

func (p *page) tiers(limits []report.LimitStatus) {
	var rows int
	for _, limit := range limits {
		rows += len(limit.Tiers)
	}
	p.table(rows, "TIERS OF", "TIER", "ALLOWS", "WEIGHT", "RESERVE")
	for _, limit := range limits {
		for _, tier := range limit.Tiers {
			weight, reserve := none, none
			if tier.Weight > 0 {
				weight = decimal(tier.Weight)
			}
			if tier.Reserve > 0 {
				reserve = percent(tier.Reserve)
			}
			p.row(escape(limit.Name), escape(tier.Name), allowance(tier.Rates, tier.Concurrency), weight, reserve)
		}
	}
}

// observed says that a limit is not enforced, and what it would have done.
func (p *page) observed(limit report.LimitStatus) {
	text := "Limit " + escape(limit.Name) + " is " + NotEnforced + "."
	if seen := limit.Observed; seen != nil && seen.Calls > 0 {
		text += fmt.Sprintf(" It would have held %d of %d calls in the last %s.", seen.WouldHold, seen.Calls, p.since(seen.Since))
	} else {
		text += " It has seen no calls yet."
	}
	p.row(text)
}
