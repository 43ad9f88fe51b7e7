package dashboard

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/duration"
	"github.com/sluice/sluice/internal/outcome"
	"github.com/sluice/sluice/internal/status/report"
	"github.com/sluice/sluice/internal/status/statusview"
	"github.com/sluice/sluice/throttle"
)

// A listing describes up to maxRows tasks, and names up to maxIDs.
const maxRows, maxIDs = 50, 10_000

// endedStates are those of the tasks that the page can reach. It never touches a task that is still to run.
var endedStates = []string{"failed", "unknown", "expired"}

type action string

const (
	show   action = "show"
	pause  action = "pause"
	resume action = "resume"
	set    action = "set"
	reset  action = "reset"
	list   action = "list"
	retry  action = "retry"
	drop   action = "drop"
)

// A request is what the page asks for. With no Key it is about the whole Limit.
type request struct {
	Action action `json:"action"`
	Limit  string `json:"limit"`
	Key    string `json:"key"`

	// For is the length of a pause. With none it lasts until resumed.
	For         string   `json:"for"`
	Rates       []string `json:"rates"`
	Concurrency int      `json:"concurrency"`

	State string `json:"state"`
	Type  string `json:"type"`
	// IDs come from a listing, so that no task is retried or dropped that the user was not told of.
	IDs []string `json:"ids"`
	// Queue comes with a single task, whose ID another queue may have too.
	Queue string `json:"queue"`
}

func (r request) changes() bool { return r.Action != show && r.Action != list }

type reply struct {
	Error   string   `json:"error,omitempty"`
	InForce *inForce `json:"in_force,omitempty"`
	Listing *listing `json:"listing,omitempty"`
	// Changed counts the tasks that were retried or dropped, also with an Error.
	Changed int64 `json:"changed"`
}

// inForce is what holds for a limit or a key.
type inForce struct {
	Allows      string          `json:"allows"`
	Rates       []string        `json:"rates"`
	Concurrency int             `json:"concurrency"`
	Live        bool            `json:"live"`
	Observed    bool            `json:"observed"`
	Pause       *throttle.Pause `json:"pause,omitempty"`
	// LimitPaused tells that the key's whole limit is paused, which resuming the key does not end.
	LimitPaused bool `json:"limit_paused"`
}

type listing struct {
	Rows []row    `json:"rows"`
	IDs  []string `json:"ids"`
	// More tells that more tasks fit than IDs names.
	More bool `json:"more"`
	// Doubtful counts those of the IDs whose calls may have been carried out.
	Doubtful int `json:"doubtful"`
}

type row struct {
	report.ListedTask
	Doubtful bool `json:"doubtful"`
}

func (c *Controls) do(ctx context.Context, req request) (reply, error) {
	// JSON has put this character in place of the key's own bytes, so it would name another key.
	if strings.ContainsRune(req.Key, utf8.RuneError) {
		return reply{}, errors.New("a page cannot name a key that is not valid UTF-8: use the commands")
	}
	var err error
	switch req.Action {
	case list, retry, drop:
		return c.doToTasks(ctx, req)
	case show:
		_, err = c.Limiter.Pauses(ctx) // loads the live changes
	case pause:
		err = c.pause(ctx, req)
	case resume:
		err = c.Limiter.Resume(ctx, req.Limit, req.Key)
	case set:
		err = c.set(ctx, req)
	case reset:
		err = c.Limiter.Reset(ctx, req.Limit, req.Key)
	default:
		err = fmt.Errorf("there is no action %.40q", req.Action)
	}
	if err != nil {
		return reply{}, err
	}
	state, err := c.inForce(ctx, req.Limit, req.Key)
	if req.changes() { // the change was made, even if it cannot be read back
		err = nil
	}
	return reply{InForce: state}, err
}

func (c *Controls) pause(ctx context.Context, req request) (err error) {
	var length time.Duration
	if req.For != "" {
		if length, err = duration.Parse(req.For); err != nil {
			return fmt.Errorf("the length of the pause %w", err)
		}
		if length <= 0 { // to the limiter, zero means no end
			return errors.New("the length of the pause must be more than zero; leave it empty to pause until resumed")
		}
	}
	return c.Limiter.Pause(ctx, req.Limit, req.Key, length)
}

func (c *Controls) set(ctx context.Context, req request) error {
	if len(req.Rates) == 0 && req.Concurrency == 0 {
		return errors.New("give a rate, or how many may run at once")
	}
	override := throttle.Override{Concurrency: req.Concurrency}
	for _, text := range req.Rates {
		rate, err := throttle.ParseRate(text)
		if err != nil {
			return err
		}
		override.Rates = append(override.Rates, rate)
	}
	return c.Limiter.Set(ctx, req.Limit, req.Key, override)
}

func (c *Controls) inForce(ctx context.Context, limit, key string) (*inForce, error) {
	usage, err := c.Limiter.Usage(ctx, limit, key)
	if err != nil {
		return nil, err
	}
	state := &inForce{Rates: []string{}, Concurrency: usage.Concurrency, Live: usage.Live, Observed: usage.Mode == throttle.Observe, Pause: usage.Pause}
	bounds := throttle.Override{Concurrency: usage.Concurrency, Weight: usage.Weight}
	for _, use := range usage.Rates {
		bounds.Rates, state.Rates = append(bounds.Rates, use.Rate), append(state.Rates, use.Rate.String())
	}
	state.Allows = statusview.Bounds(bounds)
	if key == "" || usage.Pause == nil {
		return state, nil
	}
	whole, err := c.Limiter.Usage(ctx, limit, "")
	state.LimitPaused = whole.Pause != nil && whole.Pause.Cause == throttle.ReasonOperator
	return state, err
}

func (c *Controls) doToTasks(ctx context.Context, req request) (answer reply, err error) {
	filter := TaskFilter{State: req.State, Type: req.Type, Queue: req.Queue, Limit: req.Limit, Key: req.Key, IDs: req.IDs}
	switch {
	case isLimitsOnly(ctx):
		err = errors.New("this is a batch's dashboard: to retry its tasks, run the batch again")
	case !slices.Contains(endedStates, req.State):
		err = fmt.Errorf("the state must be one of %s", strings.Join(endedStates, ", "))
	case req.Action == list:
		answer.Listing, err = c.list(ctx, filter)
	case len(req.IDs) == 0 || len(req.IDs) > maxIDs:
		err = fmt.Errorf("name from 1 to %d tasks", maxIDs)
	case req.Action == retry:
		answer.Changed, err = c.Tasks.Retry(ctx, filter)
	default:
		answer.Changed, err = c.Tasks.Drop(ctx, filter)
	}
	return answer, err
}

func (c *Controls) list(ctx context.Context, filter TaskFilter) (*listing, error) {
	found := &listing{Rows: []row{}, IDs: []string{}}
	for task, err := range c.Tasks.List(ctx, filter) {
		if err != nil {
			return nil, err
		}
		if found.More = len(found.IDs) == maxIDs; found.More {
			break
		}
		found.IDs = append(found.IDs, task.ID)
		doubtful := outcome.MayBeCarriedOut(task.LastError)
		if doubtful {
			found.Doubtful++
		}
		if len(found.Rows) < maxRows {
			task.Payload, task.LastError = nil, clip(task.LastError)
			found.Rows = append(found.Rows, row{task, doubtful})
		}
	}
	return found, nil
}
