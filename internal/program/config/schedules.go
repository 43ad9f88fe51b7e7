package config

import (
	"errors"
	"strings"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/cronspec"
	"github.com/sluice/sluice/internal/program/records"
	"github.com/sluice/sluice/internal/program/schema"
	"github.com/sluice/sluice/scheduler"
)

// A Schedule enqueues either one payload or the lines of a file.
type Schedule struct {
	Cron, Timezone string
	Spec           *cronspec.Spec
	Task           *Task
	File           string         // read at each tick, so it need not exist yet
	Format         records.Format // of File; "" leaves it to the extension
	Missed         scheduler.Missed
	Overlap        scheduler.Overlap
	Notify         *asynq.Task // nil for none

	aroundTick []string // the payload's text before, between and after each {{tick}}
}

// PayloadAt gives the payload of one tick, with that time for each {{tick}}.
func (s Schedule) PayloadAt(tick time.Time) []byte {
	return []byte(strings.Join(s.aroundTick, tick.In(s.Spec.Zone()).Format(time.RFC3339Nano)))
}

func (c *Config) readSchedules(v value) {
	c.Schedules = map[string]Schedule{}
	for _, entry := range v.entries() {
		c.Schedules[entry.name] = c.readSchedule(entry)
	}
}

func (c *Config) readSchedule(v value) Schedule {
	f := v.fields(schema.Schedule)
	s := Schedule{
		Cron:     f["cron"].required().word(""),
		Timezone: f["timezone"].word(""),
		File:     f["file"].path(),
		Format:   records.Format(f["format"].choice()),
	}
	if s.Format != "" && s.File == "" {
		f["format"].fail("only a schedule with a file has a format")
	}
	if f["missed"].choice() == "skip" {
		s.Missed = scheduler.SkipMissed
	}
	if f["overlap"].choice() == "allow" {
		s.Overlap = scheduler.AllowOverlap
	}
	var err error
	if s.Spec, err = cronspec.Parse(s.Cron, s.Timezone); errors.Is(err, cronspec.ErrTimezone) {
		f["timezone"].check(err)
		_, err = cronspec.Parse(s.Cron, "")
	}
	f["cron"].check(err)
	taskType := f["task"].required().word("")
	s.Task, err = c.Task(taskType)
	f["task"].checkReference("tasks", taskType, err)
	s.Notify = c.readNotify(f["notify"], s.Task, v.name)
	if s.File != "" && f["payload"].present() {
		f["file"].fail("a schedule has a payload or a file, not both")
	}
	s.aroundTick = readPayload(f["payload"].withLiteralVariables())
	if s.Spec != nil && s.File == "" && s.Task != nil && !v.doc.faulty["tasks."+taskType] && !anyFaulty(f["file"], f["payload"]) {
		_, err = s.Task.Check(s.PayloadAt(s.Spec.Next(time.Now())), c.observedLimits()...)
		f["payload"].check(err)
	}
	return s
}
