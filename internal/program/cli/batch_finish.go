package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/program/httptask"
	"github.com/sluice/sluice/internal/redact"
	"github.com/sluice/sluice/internal/rules"
	"github.com/sluice/sluice/internal/status/forecast"
	"github.com/sluice/sluice/scheduler"
)

// A finishWatch keeps the forecast of a batch that is being run.
type finishWatch struct {
	run      *batchRun
	estimate forecast.Estimate
	next     time.Time
}

// latest forecasts again once a second, or less often if that would take a noticeable share of the time.
func (w *finishWatch) latest(ctx context.Context, info scheduler.BatchInfo) forecast.Estimate {
	if began := time.Now(); !began.Before(w.next) {
		w.estimate = w.read(ctx, info)
		w.next = began.Add(min(max(20*time.Since(began), time.Second), 10*time.Second))
	}
	return w.estimate
}

func (w *finishWatch) read(ctx context.Context, info scheduler.BatchInfo) forecast.Estimate {
	r := w.run
	local, isLocal := r.store.(*localStore)
	if !isLocal {
		info, _ = r.client.Batch(ctx, info.ID) // progress can do without a time
		return forecast.Estimate{At: info.ExpectedFinish, AtLeast: info.AtLeast, Note: info.ForecastNote}
	}
	// Most of the lines are not in the store yet.
	plan := forecast.Plan{Loads: local.backlog.heaviestLoads(), Queue: info.Queue, Tasks: info.Waiting, Slots: int64(r.cfg.Concurrency)}
	for i := range plan.Loads {
		// The loads include the running lines, whose cost is spent.
		load := &plan.Loads[i]
		running := min(load.Tasks*info.Running/max(info.Waiting+info.Running, 1), load.Tasks-1)
		load.Need.Cost -= load.Need.Cost / load.Tasks * running
		load.Tasks -= running
	}
	holder, _ := r.forecasts().Plan(ctx, plan)
	return underPolicy(holder.Estimate, r.in.task.Policy)
}

// underPolicy is for an estimate that only the limits have set.
func underPolicy(e forecast.Estimate, p httptask.Policy) forecast.Estimate {
	switch {
	case e.At.IsZero() || e.AtLeast:
	case p.HasHours():
		e.AtLeast, e.Note = true, forecast.NoteHours
	case p.Ordered+p.Merge != "":
		e.AtLeast, e.Note = true, forecast.NoteSequence
	}
	return e
}

func (s *session) forecasts() *forecast.Reader {
	policies, _ := rules.CheckPolicies(s.options.Policies) // the config has checked them
	return forecast.NewReader(s.queue, admit.Of(s.limiter), s.options.Tasks, policies)
}

// timeLeft words an estimate for a line of progress. It is empty if there is nothing to tell.
func timeLeft(e forecast.Estimate, now time.Time) string {
	left := max(e.At.Sub(now).Round(time.Second), time.Second)
	switch {
	case e.At.IsZero() && e.Note == "":
		return ""
	case e.At.IsZero():
		return "time left unknown: " + redact.Printable(e.Note)
	case e.AtLeast:
		return fmt.Sprintf("at least %v left: %s", left, redact.Printable(e.Note))
	default:
		return fmt.Sprintf("about %v left", left)
	}
}
