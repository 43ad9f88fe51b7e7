package ledger

import (
	"context"
	"strconv"
	"time"

	"github.com/sluice/sluice/internal/keys"
	"github.com/sluice/sluice/internal/limit/pipe"
)

var (
	pauseScript    = script("window", "ledger", "adapt", "adapt_refusal", "excuse", "pause")
	discountScript = script("window", "ledger", "excuse", "discount")
	routeScript    = step("route")
	resumeScript   = step("resume")
	hintScript     = step("hint")
	listScript     = script("list")
	noteScript     = script("note")

	firstRefusalScript = script("first_refusal")
)

// Pushback is a call that the API refused. It has the arguments that lua/pause.lua describes.
type Pushback struct {
	Wait, MaxLength       time.Duration
	Stamp, Position, Cost int64
	Refusals              int
	Adapts, WasAtFault    bool
	SharedIsSlowed        bool
	SteadyRate            float64
	Words                 Words
}

// Pause is the reply that lua/pause.lua describes.
type Pause struct {
	Verdict
	Ends                  int64
	IsNews, IsUnexplained bool
}

// Pause stops a ledger after a pushback, unless that is the task's own.
func (s *Store) Pause(ctx context.Context, at At, p Pushback) (Pause, error) {
	reply, err := s.run(ctx, at.call(pauseScript, nil, args{
		{"wait", p.Wait.Microseconds()},
		{"maxLength", p.MaxLength.Microseconds()},
		{"refusedStamp", p.Stamp},
		{"steadyRate", p.SteadyRate},
		{"adapts", p.Adapts},
		{"position", p.Position},
		{"cost", p.Cost},
		{"refusals", p.Refusals},
		{"wasAtFault", p.WasAtFault},
		{"sharedIsSlowed", p.SharedIsSlowed},
		{"status", p.Words.Status},
		{"message", p.Words.Message},
	}))
	return Pause{reply.verdict(), reply.number("pausedUntil"), reply.number("isNews") == 1, reply.number("isUnexplained") == 1}, err
}

// Discount tells a ledger that keys share of a call which was refused for a reason of its key's own.
func (s *Store) Discount(ctx context.Context, at At, cost int64) error {
	return s.pipe.Run(ctx, at.call(discountScript, nil, args{{"cost", cost}})).Err()
}

// HoldRoute notes that the API has no room for a time for some of a key's requests.
func (s *Store) HoldRoute(ctx context.Context, at At, digest uint32, wait time.Duration) (APIState, error) {
	reply, err := s.run(ctx, at.call(routeScript, nil, args{{"digest", digest}, {"wait", wait.Microseconds()}}))
	return reply.apiState(), err
}

// Resume lifts all that the API has asked of a ledger.
func (s *Store) Resume(ctx context.Context, at At) error {
	return s.pipe.Run(ctx, at.call(resumeScript, nil, nil)).Err()
}

// Hint is the room that an API reported.
type Hint struct {
	Remaining int64
	SpentThen int64 // the ledger's Spent just after the reporting call's tokens
	Holds     time.Duration
	Refill    float64 // tokens a microsecond that open meanwhile
}

// Cap holds a ledger to a hint, where the hint is tighter than its own count.
func (s *Store) Cap(ctx context.Context, at At, h Hint) (capped bool, err error) {
	own := args{{"reportedRoom", h.Remaining}, {"spentThen", h.SpentThen}, {"holdsFor", h.Holds.Microseconds()}, {"refill", h.Refill}}
	return s.pipe.Run(ctx, at.call(hintScript, nil, own)).Bool()
}

// PausedKey is an entry in the index of pauses.
type PausedKey struct {
	Limit, Key string
	Ends       int64
}

// NotePause records a pause in the index, which only status reads.
func (s *Store) NotePause(ctx context.Context, now int64, p PausedKey) error {
	return s.note(ctx, "pauses", now, p)
}

// ListPauses gives up to most of the pauses, those that end last first, or all if most is 0.
func (s *Store) ListPauses(ctx context.Context, now int64, most int) ([]PausedKey, error) {
	return s.list(ctx, "pauses", now, most)
}

// NotePauseUnder records the pause of a key under another limit of the refused call, which may prove to be at fault.
func (s *Store) NotePauseUnder(ctx context.Context, now int64, limit string, p PausedKey) error {
	return s.note(ctx, pausesUnder(limit), now, p)
}

// ListPausesUnder gives all that NotePauseUnder was told of.
func (s *Store) ListPausesUnder(ctx context.Context, now int64, limit string) ([]PausedKey, error) {
	return s.list(ctx, pausesUnder(limit), now, 0)
}

func pausesUnder(limit string) string { return "pauses:" + keys.Pair(limit, "") }

func (s *Store) list(ctx context.Context, index string, now int64, most int) ([]PausedKey, error) {
	reply, err := s.pipe.Run(ctx, pipe.Call{Script: listScript, Keys: []string{s.space.Global(index)}, Args: []any{now, most - 1}}).StringSlice()
	var pauses []PausedKey
	for i := 0; i+1 < len(reply); i += 2 {
		limit, key, ok := keys.SplitPair(reply[i])
		if ends, err := strconv.ParseFloat(reply[i+1], 64); ok && err == nil {
			pauses = append(pauses, PausedKey{limit, key, int64(ends)})
		}
	}
	return pauses, err
}

func (s *Store) note(ctx context.Context, index string, now int64, p PausedKey) error {
	call := pipe.Call{Script: noteScript, Keys: []string{s.space.Global(index)}, Args: []any{now, keys.Pair(p.Limit, p.Key), p.Ends}}
	return s.pipe.Run(ctx, call).Err()
}

// FirstRefusal notes that an API refused a task, and gives the time of the first such
// refusal. That is forgotten if no other follows within keep.
func (s *Store) FirstRefusal(ctx context.Context, queue, taskID string, now int64, keep time.Duration) (int64, error) {
	key := s.space.Global("refused:{" + keys.Pair(queue, taskID) + "}")
	return s.pipe.Run(ctx, pipe.Call{Script: firstRefusalScript, Keys: []string{key}, Args: []any{now, keep.Milliseconds()}}).Int64()
}
