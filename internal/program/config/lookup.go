package config

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/program/httptask"
	"github.com/sluice/sluice/internal/program/schema"
	"github.com/sluice/sluice/internal/table"
	"github.com/sluice/sluice/throttle"
)

// unreachedRate is more calls a second than one tenant makes.
const unreachedRate = 100_000

// readLookup gives nil when the key is absent. It comes before the parts of a request, which may name its columns.
func readLookup(v value) *httptask.Lookup {
	if !v.present() {
		return nil
	}
	f := v.fields(schema.Lookup)
	f["file"].required()
	return &httptask.Lookup{By: readPath(f["by"].required())}
}

// notInLimitName matches what a task type may hold and a limit's name may not.
var notInLimitName = regexp.MustCompile(`[^\w.:-]`)

// keepTenantsApart gives a task with a lookup a limit for each tenant, if it has none. Lanes, breakers and shares of
// the slots all go by a limit's key, so without one a tenant whose host hangs would hold up the rest.
func (c *Config) keepTenantsApart(v value, task *Task) {
	by := task.Lookup.By
	if task.LooksUpMember() || slices.ContainsFunc(task.Limits, func(l httptask.Limit) bool { return l.Key == by }) {
		return
	}
	if len(task.Limits) == throttle.MaxNeeds {
		v.fail("needs one of the task's limits to have key: " + by)
	}
	name := fmt.Sprintf("lookup:%.50s", notInLimitName.ReplaceAllString(task.Type, "_"))
	if _, declared := c.Limits[name]; !declared {
		c.Limits[name] = throttle.Limit{Rates: []throttle.Rate{{Count: unreachedRate, Per: time.Second}}}
	}
	// It comes first, since the first limit with a key is the one that hears of the API's trouble.
	task.Limits = slices.Insert(task.Limits, 0, httptask.Limit{Name: name, Key: by})
}

// openLookup gives a task that has been read its rows. Tasks that name one file share it.
func (c *Config) openLookup(v value, task *httptask.Task) {
	if err := task.CheckLookup(); err != nil {
		v.check(err)
		return
	}
	if v.doc.withoutSecrets {
		return
	}
	written := v.fields(schema.Lookup)["file"]
	path := filepath.Clean(written.path())
	if c.Lookups[path] == nil {
		file, err := table.Open(path)
		if written.check(err); err != nil {
			return
		}
		c.Lookups[path] = file
	}
	written.check(task.UseFile(c.Lookups[path]))
}
