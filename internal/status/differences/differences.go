// Package differences says where the declarations of workers, and of a config file, are not alike.
package differences

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/declared"
	"github.com/sluice/sluice/internal/status/report"
	"github.com/sluice/sluice/internal/status/statusview"
	"github.com/sluice/sluice/throttle"
)

// Of lists the settings on which running workers disagree, and those in which a file differs from the workers.
// Workers need not have the same names. A file that has no limits, no types or no schedules is not faulted for that.
func Of(fleet declared.Fleet, file declared.Declaration) []report.Difference {
	found := []report.Difference{}
	if fleet.IsEmpty() {
		return found
	}
	found = append(found, inSection(fleet, file, "limit", limitsOf)...)
	found = append(found, inSection(fleet, file, "task type", typesOf)...)
	return append(found, inSection(fleet, file, "schedule", schedulesOf)...)
}

// settings have the values of one limit, type or schedule in words, with the defaults filled in.
// One that is empty or left out has the value none.
type settings map[string]string

const none = "none"

// A section has the limits, the types or the schedules of a declaration, by name.
type section map[string]settings

// A side is some workers or, with none, the file.
type side struct {
	settings settings
	workers  []string
}

func inSection(fleet declared.Fleet, file declared.Declaration, kind string, sectionOf func(declared.Declaration) section) (found []report.Difference) {
	sides := map[string][]side{}
	for _, g := range fleet.Groups {
		for name, s := range sectionOf(g.Declaration) {
			if g.Running || sides[name] == nil { // a stopped worker speaks only for what no other has
				sides[name] = append(sides[name], side{s, g.Names})
			}
		}
	}
	inFile := sectionOf(file)
	for name, s := range inFile {
		sides[name] = append(sides[name], side{settings: s})
	}
	for _, name := range slices.Sorted(maps.Keys(sides)) {
		if first := sides[name][0]; first.workers == nil || len(inFile) > 0 && inFile[name] == nil {
			only := report.DeclaredValue{Value: "declared", Workers: first.workers, File: first.workers == nil}
			found = append(found, report.Difference{Kind: kind, Name: name, Values: []report.DeclaredValue{only}})
		}
		found = append(found, compare(kind, name, sides[name])...)
	}
	return found
}

func compare(kind, name string, sides []side) (found []report.Difference) {
	all := settings{}
	for _, s := range sides {
		maps.Copy(all, s.settings)
	}
	for _, setting := range slices.Sorted(maps.Keys(all)) {
		someLackIt := slices.ContainsFunc(sides, func(s side) bool { return s.settings[setting] == "" })
		var values []report.DeclaredValue
		for _, s := range sides {
			value := cmp.Or(s.settings[setting], none)
			if value == declared.InGo && !someLackIt { // the code may well read the same field
				continue
			}
			i := slices.IndexFunc(values, func(v report.DeclaredValue) bool { return v.Value == value })
			if i < 0 {
				i, values = len(values), append(values, report.DeclaredValue{Value: value})
			}
			values[i].Workers, values[i].File = append(values[i].Workers, s.workers...), values[i].File || s.workers == nil
			slices.Sort(values[i].Workers)
		}
		if len(values) > 1 {
			found = append(found, report.Difference{Kind: kind, Name: name, Setting: setting, Values: values})
		}
	}
	return found
}

func limitsOf(d declared.Declaration) section {
	all := section{}
	for name, l := range d.Limits {
		all[name] = limitSettings(l)
	}
	return all
}

func limitSettings(l declared.Limit) settings {
	s := settings{
		"rate":      describe(l, throttle.Override{Rates: l.Rates}),
		"unit":      cmp.Or(l.Unit, "requests"),
		"margin":    l.Margin.String(),
		"max_pause": cmp.Or(l.MaxPause, time.Hour).String(),
		"adapt":     strconv.FormatBool(l.Adapt == nil || *l.Adapt),
		"breaker":   strconv.FormatBool(l.Breaker == nil || *l.Breaker),
		"reserve":   fmt.Sprintf("%.10g%%", 100*l.Reserve),
		"mode":      string(cmp.Or(l.Mode, throttle.Enforce)),
	}
	if l.Concurrency > 0 {
		s["concurrency"] = strconv.Itoa(l.Concurrency)
	}
	for name, tier := range l.Tiers {
		s[fmt.Sprintf("tier %q", name)] = describe(l, tier)
	}
	for key, override := range l.Overrides {
		s[fmt.Sprintf("override %q", key)] = describe(l, override)
	}
	return s
}

// describe gives the same words however the rates were ordered, and wherever their window was named.
func describe(l declared.Limit, o throttle.Override) string {
	o.Rates = slices.Clone(o.Rates)
	for i := range o.Rates {
		r := &o.Rates[i]
		var like throttle.Rate // the limit's rate that it replaces
		if i := slices.IndexFunc(l.Rates, func(own throttle.Rate) bool { return own.Per == r.Per && own.Months == r.Months }); i >= 0 {
			like = l.Rates[i]
		}
		if r.Window = cmp.Or(r.Window, like.Window, l.Window); r.Months > 0 {
			r.Window = throttle.Fixed
		}
		r.Burst = cmp.Or(r.Burst, like.Burst, l.Burst, 1)
		if r.Per%(24*time.Hour) == 0 {
			r.Timezone = cmp.Or(r.Timezone, like.Timezone, l.Timezone, "UTC")
		}
	}
	slices.SortFunc(o.Rates, func(a, b throttle.Rate) int {
		return cmp.Or(cmp.Compare(a.Months, b.Months), cmp.Compare(a.Per, b.Per), cmp.Compare(a.Window, b.Window))
	})
	return statusview.Bounds(o)
}

func typesOf(d declared.Declaration) section {
	all := section{}
	for _, name := range slices.Concat(slices.Collect(maps.Keys(d.Types)), slices.Collect(maps.Keys(d.Policies))) {
		all[name] = policySettings(d.Policies[name])
		all[name]["queue"] = cmp.Or(d.Types[name].Queue, declared.InGo)
		maps.Copy(all[name], ruleSettings(d.Types[name].Rules))
	}
	return all
}

func ruleSettings(rules []declared.Rule) settings {
	s := settings{}
	// A type may have several rules for one limit.
	add := func(setting, value string) {
		if value != "" {
			s[setting] = strings.TrimPrefix(s[setting]+", "+value, ", ")
		}
	}
	for _, r := range slices.SortedStableFunc(slices.Values(rules), func(a, b declared.Rule) int { return cmp.Compare(a.Limit, b.Limit) }) {
		text, at := r.Limit, " at "+r.Limit
		if r.Urgent {
			text += " (urgent)"
		}
		if r.Pushback {
			text += " (takes pushback)"
		}
		add("limits", text)
		add("any_of"+at, strings.Join(slices.Sorted(slices.Values(r.AnyOf)), ", "))
		add("key"+at, r.Key)
		add("tier"+at, r.Tier)
		switch e := r.Estimate; {
		case e != nil:
			add("cost"+at, fmt.Sprintf("the tokens in %s plus %d", strings.Join(slices.Concat(e.Tokens, e.Plus), " plus "), e.FixedPlus+e.Template))
		case r.FixedCost > 1:
			add("cost"+at, strconv.FormatInt(r.FixedCost, 10))
		default:
			add("cost"+at, r.Cost)
		}
	}
	for setting, value := range s {
		if strings.Contains(value, declared.InGo) {
			s[setting] = declared.InGo
		}
	}
	return s
}

func policySettings(p declared.Policy) settings {
	s := settings{"merge": p.Merge, "ordered": p.Ordered, "timezone field": p.ZoneField}
	if p.Notify != nil {
		s["notify"] = p.Notify.Type
	}
	if p.Expire > 0 {
		s["expire"] = p.Expire.String()
	}
	if p.From+p.To+p.Days != "" {
		s["hours"] = fmt.Sprintf("%s to %s %s, %s", cmp.Or(p.From, "00:00"), cmp.Or(p.To, "24:00"), cmp.Or(p.Timezone, "UTC"), cmp.Or(p.Days, "every day"))
	}
	return s
}

func schedulesOf(d declared.Declaration) section {
	all := section{}
	for name, s := range d.Schedules {
		all[name] = settings{"cron": s.Cron, "timezone": cmp.Or(s.Timezone, "UTC"), "queue": s.Queue, "batch": strconv.FormatBool(s.Batch)}
	}
	return all
}
