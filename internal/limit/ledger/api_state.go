package ledger

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/keys"
	"github.com/sluice/sluice/internal/limit/pipe"
)

var (
	healthScript = script("window", "ledger", "breaker", "denial", "health")
	forgetScript = step("forget")
)

// APIState is what a ledger knows of the API behind it. The zero value is an API with no trouble.
type APIState struct {
	// Adapting means that a refusal is remembered. LearntRate is in tokens a second, or 0.
	Adapting   bool
	LearntRate float64
	Breaker    BreakerState
	// Passed is the latest success that the breaker has heard of.
	Passed Success
	// These are set while the breaker is open; see lua/breaker.lua.
	DownSince, NextProbe, NextLikelyProbe, Probes int64
	// routes is the record that lua/route.lua describes.
	routes string
	// KeepUntil is when all this is forgotten, unless the API gives more trouble.
	KeepUntil int64
}

// A Success is a call that passed. The digests stand for its task's type, if it has one, and its key.
type Success struct {
	Stamp                 int64
	TypeDigest, KeyDigest uint32
}

// BreakerState has the numbers of withAPIState in lua/ledger.lua.
type BreakerState int

// The states; see lua/breaker.lua.
const (
	Closed BreakerState = iota
	Counting
	Open
	OpenForCredit
	Recovering
	OpenUnauthorized
	OpenRefusing
)

// IsDown tells whether the breaker is open. s may be nil.
func (s *APIState) IsDown() bool {
	return s != nil && s.DownSince != 0
}

// IsAdapting tells whether a refusal is remembered. s may be nil.
func (s *APIState) IsAdapting() bool { return s != nil && s.Adapting }

// HasSpentRoutes tells whether RouteOpensAt can give a time. s may be nil.
func (s *APIState) HasSpentRoutes() bool { return s != nil && s.routes != "" }

// RouteOpensAt gives when a route that was spent has room again, or 0.
func (s *APIState) RouteOpensAt(digest uint32) int64 {
	_, rest, _ := strings.Cut(s.routes, "r"+strconv.FormatUint(uint64(digest), 10)+"=")
	digits, _, _ := strings.Cut(rest, " ")
	return parseNumber(digits)
}

// Condition completes "the API is" for an open breaker. One key or task type cannot show that an API is down.
func (s BreakerState) Condition(ofWholeLimit bool) string {
	switch {
	case s == OpenForCredit:
		return "out of credit"
	case s == OpenUnauthorized:
		return "refusing the credentials"
	case s == OpenRefusing:
		return "refusing every call"
	case ofWholeLimit:
		return "down"
	default:
		return "failing"
	}
}

// Event is a change of state, which only the call that made it hears of.
type Event int

// The events, with the numbers of lua/ledger.lua.
const (
	NoEvent Event = iota
	Learning
	Forgotten
	Opened
	Recovered
	Narrowed // the first probe has succeeded
)

// apiState reads what withAPIState in lua/ledger.lua has added.
func (r reply) apiState() APIState {
	return APIState{
		LearntRate:      float64(r.number("learntRate")) / 1e6,
		Breaker:         BreakerState(r.number("breaker")),
		DownSince:       r.number("downSince"),
		NextProbe:       r.number("nextProbe"),
		KeepUntil:       r.number("troubleKeptUntil"),
		Adapting:        r.number("adapting") == 1,
		Passed:          Success{r.number("passedAt"), uint32(r.number("passedType")), uint32(r.number("passedKey"))},
		NextLikelyProbe: r.number("nextLikelyProbe"),
		Probes:          r.number("probes"),
		routes:          r.text("routes"),
	}
}

func (r reply) event() Event { return Event(r.number("event")) }

// Words are what an API last said of its trouble.
type Words struct {
	Status  int // 0 if there was no reply
	Message string
}

// readWords reads the field "words": "<time> <status> <message>".
func readWords(text string) (w Words, at int64) {
	if parts := strings.SplitN(text, " ", 3); len(parts) == 3 {
		at, _ = strconv.ParseInt(parts[0], 10, 64)
		w.Status, _ = strconv.Atoi(parts[1])
		w.Message = parts[2]
	}
	return w, at
}

// Health is what one call showed of the API. lua/health.lua uses the same numbers.
type Health uint8

// The kinds of health.
const (
	Answered     Health = iota // with anything but a failure of its own
	Failed                     // a 5xx or a network error
	TimedOut                   // no reply in time
	OutOfCredit                // it refuses every call until somebody pays
	Unauthorized               // a 401, which may be about only this call
	Unpaid                     // a 402, likewise
	Refused                    // a pushback
)

// Report has the arguments that lua/health.lua describes.
type Report struct {
	Health  Health
	Stamp   int64
	Took    time.Duration
	IsRetry bool
	Words   Words
	// Passed is the latest success that the caller knows of.
	Passed Success
	// KeyDigest and KeysToOpen are for a scope that is wider than a key, and Wait for Refused.
	KeyDigest  uint32
	KeysToOpen int
	Wait       time.Duration
	// TaskDigest and FirstDenied are for Unauthorized and Unpaid.
	TaskDigest  uint32
	FirstDenied int64
}

// Verdict is a ledger's answer to a report.
type Verdict struct {
	APIState
	Event Event
	// TaskAtFault means that the API denies or refuses this task, and not its key.
	TaskAtFault bool
	// FailingSince is the stamp of the first failure since the last success, or 0.
	FailingSince int64
}

func (r reply) verdict() Verdict {
	return Verdict{APIState: r.apiState(), Event: r.event(), TaskAtFault: r.number("taskAtFault") == 1, FailingSince: r.number("failingSince")}
}

// ReportHealth tells a ledger's breaker how a call went.
func (s *Store) ReportHealth(ctx context.Context, at At, r Report) (Verdict, error) {
	reply, err := s.run(ctx, at.call(healthScript, nil, args{
		{"health", int(r.Health)},
		{"callStamp", r.Stamp},
		{"took", r.Took.Microseconds()},
		{"isRetry", r.IsRetry},
		{"keyDigest", r.KeyDigest},
		{"keysToOpen", r.KeysToOpen},
		{"passedAt", r.Passed.Stamp},
		{"passedType", r.Passed.TypeDigest},
		{"passedKey", r.Passed.KeyDigest},
		{"wait", r.Wait.Microseconds()},
		{"status", r.Words.Status},
		{"message", r.Words.Message},
		{"taskDigest", r.TaskDigest},
		{"firstDenied", r.FirstDenied},
	}))
	return reply.verdict(), err
}

// denialsKept is also in lua/denial.lua.
const denialsKept = time.Hour

// FirstDenial notes that the API denied a task's call, and gives the stamp of the first call that it did.
func (s *Store) FirstDenial(ctx context.Context, queue, taskID string, stamp int64) (int64, error) {
	key := s.space.Global("denied:{" + keys.Pair(queue, taskID) + "}")
	return s.pipe.Run(ctx, pipe.Call{Script: firstRefusalScript, Keys: []string{key}, Args: []any{stamp, denialsKept.Milliseconds()}}).Int64()
}

// Forget drops a ledger's learnt rate, breaker and words.
func (s *Store) Forget(ctx context.Context, at At) error {
	return s.pipe.Run(ctx, at.call(forgetScript, nil, nil)).Err()
}

// ListTroubled gives up to most of the keys that NoteTroubled was told of, or all if most is 0.
func (s *Store) ListTroubled(ctx context.Context, now int64, most int) ([]PausedKey, error) {
	return s.list(ctx, troubledIndex, now, most)
}

// NoteTroubled records a key with a learnt rate or an open breaker in the index that status reads.
func (s *Store) NoteTroubled(ctx context.Context, now int64, limit, key string, until int64) error {
	return s.note(ctx, troubledIndex, now, PausedKey{limit, key, until})
}

const troubledIndex = "troubled"
