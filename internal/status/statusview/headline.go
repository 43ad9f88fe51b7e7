package statusview

import (
	"slices"

	"github.com/sluice/sluice/internal/status/forecast"
	"github.com/sluice/sluice/internal/status/report"
	"github.com/sluice/sluice/throttle"
)

// A Headline says what holds the work. The terminal and the dashboard show the same one.
type Headline struct {
	Tone Tone   `json:"tone"`
	Text string `json:"text"`
	// Notes are further sentences. Commands in them stand between backticks.
	Notes []string `json:"notes,omitempty"`
}

// A Tone is how worrying a headline is.
type Tone string

const (
	allClear Tone = "clear"
	moving   Tone = "waiting"
	stopped  Tone = "stopped"
)

// HeadlineOf chooses the headline of a status.
func HeadlineOf(status report.Status) Headline {
	headline := waitHeadline(status)
	headline.Notes = append(headline.Notes, heldParts(status)...)
	for _, waits := range policyWaits(status) {
		if waits != headline.Text {
			headline.Notes = append(headline.Notes, waits+".")
		}
	}
	return headline
}

func waitHeadline(status report.Status) Headline {
	if status.Holder != nil {
		return holderHeadline(*status.Holder, status)
	}
	if waits := otherWaits(status); waits != "" {
		return Headline{Tone: moving, Text: waits}
	}
	if len(status.Queues) == 0 {
		return Headline{Tone: allClear, Text: "No task has been enqueued yet", Notes: []string{
			"Try `worker enqueue --task TYPE FILE`, which adds a task for each line of the file, or enqueue one with any asynq client.",
		}}
	}
	return Headline{Tone: allClear, Text: "Nothing is waiting"}
}

func holderHeadline(h report.Holder, status report.Status) Headline {
	wait := tasksWait(h.Waiting)
	subject := Subject(throttle.APIState{Limit: h.Limit, Key: h.Key, Type: h.Type})
	switch h.Reason {
	case forecast.Rate:
		return Headline{Tone: moving, Text: wait + " for the rate of " + subject}
	case forecast.LearntRate:
		return Headline{Tone: moving, Text: wait + " for the learnt rate of " + subject}
	case forecast.Concurrency:
		return Headline{Tone: moving, Text: wait + " for a concurrency slot of " + subject}
	case forecast.Pause:
		return Headline{Tone: stopped, Text: wait + " for the end of a pause of " + subject}
	case forecast.Outage:
		return Headline{Tone: stopped, Text: wait + " for the API behind " + subject + ", which is " + outageAt(h, status.APIs)}
	case forecast.Alone:
		return Headline{Tone: moving, Text: wait + " alone, while other tasks go on"}
	case forecast.QueuePaused:
		return Headline{Tone: stopped, Text: wait + " in a paused queue"}
	case forecast.NoWorkers:
		if status.SilentSince.IsZero() {
			return Headline{Tone: stopped, Text: wait + " for a worker to be started"}
		}
		return Headline{Tone: stopped, Text: wait + " for a worker to report", Notes: []string{
			"One has been silent for " + duration(status.Now.Sub(status.SilentSince)) + ". Redis is full or was away, or the worker was killed.",
		}}
	default:
		return Headline{Tone: moving, Text: wait + " for a worker slot"}
	}
}

// outageAt gives the condition of the API that holds the tasks.
func outageAt(h report.Holder, apis []throttle.APIState) string {
	i := slices.IndexFunc(apis, func(api throttle.APIState) bool {
		return api.Limit == h.Limit && api.Type == h.Type && (api.AllKeys || api.Key == h.Key) && !api.DownSince.IsZero()
	})
	if i < 0 { // the breaker was read a moment apart, or too many are open to list
		return "failing"
	}
	return Condition(&apis[i])
}

// otherWaits words the first kind of waiting task that there is, when nothing is named as the holder.
func otherWaits(status report.Status) string {
	var unknown, failingRule, retrying int64
	for _, queue := range status.Queues {
		retrying += queue.Retrying
	}
	for _, held := range status.UnknownTypes {
		unknown += held.Waiting
	}
	for _, held := range status.RuleFailures {
		failingRule += held.Waiting
	}
	switch {
	case status.WaitingForLimits > 0:
		return tasksWait(status.WaitingForLimits) + " for a limit"
	case status.WaitingForSlots > 0:
		return tasksWait(status.WaitingForSlots) + " for a worker slot"
	case unknown > 0:
		return tasksWait(unknown) + " for a worker that knows the type"
	case len(status.RuleFailures) == report.MostHeldTypes:
		return "At least " + tasksWait(failingRule) + " for a rule that fails"
	case failingRule > 0:
		return tasksWait(failingRule) + " for a rule that fails"
	case len(policyWaits(status)) > 0:
		return policyWaits(status)[0]
	case retrying > 0:
		return tasksWait(retrying) + " for a retry"
	default:
		return ""
	}
}

func tasksWait(n int64) string {
	if n == 1 {
		return "1 task waits"
	}
	return count(n) + " tasks wait"
}

// ClockKeeper says who keeps the shared clock. A worker that cannot write to Redis keeps none, though it runs.
func ClockKeeper(status report.Status) string {
	switch {
	case status.ClockHolder != "":
		return "The clock is kept by " + escape(status.ClockHolder) + "."
	case status.SilentSince.IsZero():
		return "No worker is running: nobody keeps the clock."
	default:
		return "Nobody keeps the clock."
	}
}

func (p *page) headline(status report.Status) {
	p.row(p.stamp(status.Now) + ". " + ClockKeeper(status))
	headline := HeadlineOf(status)
	p.row(headline.Text + ".")
	if h := status.Holder; h != nil {
		p.row("Expected start of the last: " + p.expected(h.Until, h.AtLeast, h.ForecastNote) + ".")
	}
	for _, note := range headline.Notes {
		p.row(note)
	}
	if h := status.Holder; h != nil && h.Waiting < status.WaitingForLimits+status.WaitingForSlots {
		p.row("In all, " + tasksWait(status.WaitingForLimits) + " for limits and " + count(status.WaitingForSlots) + " for slots.")
	}
}
