package declared

import (
	"context"
	"crypto/rand"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/limit/admit"
)

// Only a worker has a schedule's tasks. So a command asks for a run, and the first worker to report takes the request.

var (
	//go:embed ask.lua
	askSource string
	askScript = redis.NewScript(askSource)
)

const (
	// askKept is how long a request outlives the command that looks for its answer.
	askKept = reportLasts
	askPoll = 100 * time.Millisecond
)

// RunSchedule is scheduler.Client.RunSchedule.
type RunSchedule func(ctx context.Context, name string) (run string, err error)

// An ask is a request to run a schedule, and later its answer.
type ask struct {
	Schedule string `json:"schedule"`
	// Until is when it is too late to take it, on the shared clock.
	Until   int64  `json:"until"`
	TakenBy string `json:"taken_by,omitempty"` // a worker's ID
	// Attempt keeps a worker that sees the request twice from running it twice.
	Attempt string `json:"attempt,omitempty"`
	Run     string `json:"run,omitempty"`
	Error   string `json:"error,omitempty"`
}

func (a ask) String() string {
	text, _ := json.Marshal(a)
	return string(text)
}

// swap replaces a request if it is as expected, and gives what it then is. An empty text is no request.
func swap(ctx context.Context, limiter *admit.Limiter, id, expected, next string) (string, error) {
	return run(ctx, limiter, askScript, id, expected, next, askKept.Milliseconds()).Text()
}

// AskToRun has one of the running workers enqueue a run of a schedule, and gives the ID of its task or batch.
func AskToRun(ctx context.Context, limiter *admit.Limiter, schedule string) (run string, err error) {
	if _, err := limiter.ReadClock(ctx); err != nil {
		return "", err
	}
	id, asked := rand.Text(), ask{Schedule: schedule, Until: limiter.Now().Add(reportLasts).UnixMicro()}
	text, err := swap(ctx, limiter, id, "", asked.String())
	defer func() { _, _ = swap(context.WithoutCancel(ctx), limiter, id, text, "") }() // if this fails, it expires
	for lookedForWorker := time.Now(); err == nil; {
		var state ask
		switch err := json.Unmarshal([]byte(text), &state); {
		case err != nil:
			return "", errors.New("the request was lost; look at the schedule's latest run before you ask again")
		case state.Error != "":
			return "", errors.New(state.Error)
		case state.Run != "":
			return state.Run, nil
		case state.TakenBy == "" && limiter.Now().Add(-reportEvery).UnixMicro() > asked.Until:
			return "", fmt.Errorf("no worker has taken the request to run the schedule %q", schedule)
		case state.TakenBy != "" && time.Since(lookedForWorker) > reportEvery:
			if lookedForWorker = time.Now(); hasStopped(ctx, limiter, state.TakenBy) {
				return "", errors.New("the worker that took the request has stopped; look at the schedule's latest run before you ask again")
			}
		}
		time.Sleep(askPoll)
		var next string
		if next, err = swap(ctx, limiter, id, text, text); err == nil {
			text = next
		}
	}
	return "", err
}

func hasStopped(ctx context.Context, limiter *admit.Limiter, id string) bool {
	workers, _, err := readStored(ctx, limiter)
	for _, w := range workers {
		if w.id == id {
			return !w.runs(limiter.Now())
		}
	}
	return err == nil
}

// answer takes the requests for this worker's schedules, and runs them in the background.
func (p *Publisher) answer(ctx context.Context, latest *publication, asks map[string]string) {
	for id, text := range asks {
		var a ask
		if json.Unmarshal([]byte(text), &a) != nil || a.TakenBy != "" || p.limiter.Now().UnixMicro() > a.Until {
			continue
		}
		if _, declared := latest.schedules[a.Schedule]; !declared {
			continue
		}
		a.TakenBy, a.Attempt = p.self.id, rand.Text()
		taken := a.String()
		p.runs.Go(func() {
			if p.keepSwapping(ctx, id, text, taken) != taken {
				return
			}
			var err error
			if a.Run, err = latest.runSchedule(ctx, a.Schedule); err != nil {
				a.Error = err.Error()
			}
			p.keepSwapping(ctx, id, taken, a.String())
		})
	}
}

// keepSwapping tries until Redis answers, since the command waits for as long as this worker runs.
func (p *Publisher) keepSwapping(ctx context.Context, id, expected, next string) string {
	for {
		try, cancel := context.WithTimeout(context.WithoutCancel(ctx), farewellPatience)
		text, err := swap(try, p.limiter, id, expected, next)
		cancel()
		if err == nil || ctx.Err() != nil {
			return text
		}
		time.Sleep(askPoll)
	}
}
