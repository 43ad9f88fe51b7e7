// Package statusview words a status, and prints it for a terminal. The dashboard takes its sentences from here too.
package statusview

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/status/report"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/throttle"
)

// Print writes the state of the fleet as tables, leaving out the empty ones.
func Print(w io.Writer, status report.Status) error {
	p := newPage(status.Now)
	p.headline(status)
	for _, note := range DifferenceNotes(status.Differences) {
		p.row(note)
	}
	for _, limit := range status.Limits {
		if limit.Mode == throttle.Observe {
			p.observed(limit)
		}
	}

	p.table(len(status.Limits), "LIMIT", "KEY", "USED", "WAITING", "OLDEST", "DRAINS IN", "")
	for _, limit := range status.Limits {
		p.limit(limit)
	}
	p.tiers(status.Limits)
	p.heldTypes(status)
	p.policies(status)
	p.apis(status.APIs)
	p.pauses(status)
	p.queues(status)
	p.plainWorkers(status.PlainWorkers)
	p.table(len(status.Batches), "BATCH", "TOTAL", "WAITING", "RUNNING", "DONE", "FAILED", "CANCELLED", "FINISH")
	for _, b := range status.Batches {
		p.row(escape(b.ID), count(b.Total), count(b.Waiting), count(b.Running), count(b.Done), count(b.Failed), count(b.Cancelled), p.finish(b))
	}
	p.schedules(status.Schedules)
	return p.writeTo(w)
}

func (p *page) pauses(status report.Status) {
	p.table(len(status.Pauses), "PAUSED", "KEY", "ENDS", "CAUSE")
	for _, pause := range status.Pauses {
		p.row(escape(pause.Limit), keyOr(pause.Key, allKeys), p.pauseEnd(pause), escape(string(pause.Cause)))
	}
	if status.PauseCount > int64(len(status.Pauses)) {
		p.row(fmt.Sprintf("These are %d of %d pauses; `--search KEY` finds another.", len(status.Pauses), status.PauseCount))
	}
}

func (p *page) limit(limit report.LimitStatus) {
	name := escape(limit.Name)
	notes := list(when(limit.Mode == throttle.Observe, "NOT ENFORCED"), when(limit.Reserve > 0, "reserve "+percent(limit.Reserve)))
	var said string // a key does not repeat its limit's note
	if len(limit.Keys) != 1 || limit.Keys[0].Key != "" {
		switch {
		case len(limit.Keys) == 0:
			notes = list(notes, "no keys to list")
		case limit.KeyCount > int64(len(limit.Keys)):
			notes = list(notes, fmt.Sprintf("%d of at least %s keys follow", len(limit.Keys), count(limit.KeyCount)))
		}
		p.backlog(name, allKeys, "", limit.Backlog, list(notes, prose(limit.ForecastNote)))
		name, notes, said = "", "", limit.ForecastNote
	}
	for _, key := range limit.Keys {
		p.backlog(name, keyOr(key.Key, none), use(key), key.Backlog, list(notes, keyNotes(key, limit.Tiers), when(key.ForecastNote != said, prose(key.ForecastNote))))
	}
}

func keyNotes(key report.KeyStatus, tiers []report.TierStatus) string {
	known := slices.ContainsFunc(tiers, func(tier report.TierStatus) bool { return tier.Name == key.Tier })
	return list(
		when(key.WouldHold > 0, "would have held "+count(key.WouldHold)),
		when(key.Tier != "", when(!known, "unknown ")+"tier "+escape(key.Tier)),
		when(key.Weight > 0 && key.Weight != 1, "weight "+decimal(key.Weight)),
		when(key.Pause != nil, "paused"),
		Condition(key.API),
		when(key.Live, "live change"))
}

func (p *page) backlog(limit, key, used string, backlog report.Backlog, note string) {
	drain := none
	if !backlog.ExpectedDrain.IsZero() {
		drain = when(backlog.AtLeast, "at least ") + duration(backlog.ExpectedDrain.Sub(p.now))
	} else if backlog.Waiting > 0 {
		drain = "unknown"
	}
	waiting := count(backlog.Waiting) + when(backlog.Urgent > 0, " ("+count(backlog.Urgent)+" urgent)")
	p.row(limit, key, used, waiting, p.since(backlog.WaitingSince), drain, note)
}

func use(key report.KeyStatus) string {
	var parts []string
	for _, rate := range key.Rates {
		burst := when(rate.Window == throttle.Bucket, fmt.Sprintf("burst %d at ", rate.Capacity))
		parts = append(parts, fmt.Sprintf("%d of %s%s%s", rate.Used, burst, rate.Rate, reserved(rate.Reserved)))
	}
	if key.Concurrency > 0 {
		parts = append(parts, fmt.Sprintf("%d of %d at once%s", key.Running, key.Concurrency, reserved(int64(key.Reserved))))
	}
	return strings.Join(parts, ", ")
}

func reserved(n int64) string { return when(n > 0, " ("+count(n)+" reserved)") }

func (p *page) finish(batch scheduler.BatchInfo) string {
	switch {
	case batch.Ended:
		return "ended"
	case batch.API != nil && !batch.API.DownSince.IsZero():
		return "held: " + Outage(*batch.API)
	case !batch.Sealed:
		return "not all enqueued"
	default:
		return p.expected(batch.ExpectedFinish, batch.AtLeast, batch.ForecastNote)
	}
}

// PrintTask writes what holds one task, and until when.
func PrintTask(w io.Writer, task report.TaskStatus) error {
	p := newPage(task.Now)
	p.row("Task", escape(task.ID))
	p.row("Type", escape(task.Type))
	p.row("Queue", escape(task.Queue)+when(task.QueuePaused, " (paused)"))
	p.row("State", task.State+when(task.Urgent, ", urgent"))
	p.heldType(task)
	p.policy(task)
	if task.Limit != "" {
		outage := task.API != nil && !task.API.DownSince.IsZero()
		holder := throttle.APIState{Limit: task.Limit, Key: task.Key}
		if outage {
			holder = *task.API
		}
		p.row("Held by", when(outage, "an outage at ")+Subject(holder)+when(task.Tier != "", ", tier "+escape(task.Tier)))
	}
	if Condition(task.API) != "" {
		p.row("API", p.apiState(*task.API))
	}
	if task.API != nil {
		p.row("API last said", p.lastSaid(*task.API))
	}
	if task.Pause != nil {
		p.row("Paused by", escape(string(task.Pause.Cause))+"; ends "+p.pauseEnd(*task.Pause))
	}
	if task.Place > 0 {
		p.row("Place in line", count(task.Place)+when(task.Urgent, " among the urgent"))
	}
	if !task.WaitingSince.IsZero() {
		p.row("Waiting for", p.since(task.WaitingSince))
	}
	if task.Place > 0 || !task.ExpectedStart.IsZero() {
		p.row("Expected start", p.expected(task.ExpectedStart, task.AtLeast, task.ForecastNote))
	}
	p.expiry(task)
	p.lastFailure(task)
	return p.writeTo(w)
}
