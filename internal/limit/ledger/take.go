package ledger

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/limit/pipe"
)

var takeScript = bareScript("quick", "full", "window", "ledger", "turns", "urgent", "spread", "slot_line", "adapt", "breaker", "ahead", "take")

// Outcome says why a Take admitted no more calls than it did. lua/take.lua uses the same numbers.
type Outcome int

// The outcomes.
const (
	Granted Outcome = iota // every call was admitted
	NoRoom
	NoSlot
	Paused
	Lost             // Redis has less than the caller saw before; Restore, then ask again
	Stale            // the ledger's time is already past the stamp
	NoRoomUntilReset // of a fixed window
	Down             // the breaker is open
)

// Probe says whether a call may be the probe of an open breaker. lua/breaker.lua uses the same numbers.
type Probe int

// The kinds.
const (
	MayProbe    Probe = iota
	NoProbe           // its caller would offer other work for that
	LikelyProbe       // it is likely to pass, so it does not wait behind probes that were not
)

// Tokens are part of one grant.
type Tokens struct {
	Count int64
	Stamp int64
	// Urgent means that the grant went to an urgent party.
	Urgent bool
}

// Version tells one state of a ledger from an earlier one, or from a new ledger in its place.
type Version struct{ CreatedAt, UpdatedAt int64 }

// text is empty for the zero value.
func (v Version) text() string {
	if v.CreatedAt == 0 {
		return ""
	}
	var buffer [40]byte
	return string(strconv.AppendInt(append(strconv.AppendInt(buffer[:0], v.CreatedAt, 10), ' '), v.UpdatedAt, 10))
}

// GrantRef identifies the grant of an earlier Take.
type GrantRef struct {
	callID string
	Stamp  int64
}

// Request asks for the admission of some calls, in order.
type Request struct {
	Costs []int64
	// MostTokens is the sum of the costs, plus any tokens to prefetch.
	MostTokens int64
	Party      Party
	Seen       Version  // zero if the caller knows nothing that still counts
	Holders    []string // a slot's name for each call, where the limit has slots
	// Ended names slots that are freed first.
	Ended []string
	// Horizon is the latest time at which the tokens may open, or 0 if they must be open now.
	// Those that open later than now get a stamp at least Life after that.
	Horizon, Life int64
	// Lead is how far ahead the caller will look if it has to come back. It reaches the Horizon at least.
	Lead int64
	// Unspent tokens are given back first. They count once, however many
	// requests carry the same RefundID.
	Unspent  Tokens
	RefundID string
	// Exchanges means that they have expired, and are those of the call that asks.
	Exchanges bool
	// Previous is the caller's latest grant, where it spaces calls by itself.
	Previous GrantRef
	// WaitingSince is when each call of an urgent party began to wait. One more entry stands for calls behind those.
	WaitingSince []int64
	// Tier is noted in the ledger, for status.
	Tier string
	// Observing admits every call, and counts those that do not fit.
	Observing bool
	Probe     Probe
	// Late is given a grant that came after Take had returned. It must not block.
	Late func(Tokens)
}

// Result answers a Request.
type Result struct {
	Tokens  int64
	Outcome Outcome
	// Opens has for each admitted call when its tokens open, or 0 if they are open. It is empty if all are.
	Opens []int64
	// ComeBack is when to ask for the next call. It is 0 if all were admitted and one more would fit now.
	ComeBack int64
	// Early is how long before the room opens that is.
	Early int64
	// WouldHold is how many of the calls did not fit, if the request was Observing.
	WouldHold int64
	Room      int64 // tokens that are still free
	RoomSoon  int64 // tokens that the windows will have for the caller's next take, if it has a horizon
	FreeSlots int64
	// SlotsAreShared means that other parties wait for a slot too, after NoSlot.
	SlotsAreShared bool
	Spent          int64 // all that the ledger has ever granted
	Grant          GrantRef
	Snapshot       Snapshot
	API            APIState
	Event          Event
}

// Snapshot is what a caller saw of a ledger, which is enough to restore it.
type Snapshot struct {
	Version   Version
	LastStamp int64
	KeepUntil int64   // the ledger does not expire before this
	Used      []int64 // in each window
}

// Take admits the calls of a request until one does not fit.
func (s *Store) Take(ctx context.Context, at At, r Request) (Result, error) {
	id := s.NewID()
	at.Urgent = r.Party.IsUrgent()
	call := r.call(at, id)
	late := r.Late // so that the whole request need not outlive this function
	call.Late = func(cmd *redis.Cmd) {
		reply, _ := replyOf(cmd)
		if tokens := reply.number("tokens"); tokens > 0 {
			late(Tokens{tokens, at.Stamp, at.Urgent})
		}
	}
	reply, err := s.run(ctx, call)
	if err != nil {
		return Result{}, err
	}
	return reply.result(id), nil
}

func (r *Request) call(at At, id string) pipe.Call {
	var grace time.Duration
	if r.Party.Grace > MinGrace {
		grace = r.Party.Grace
	}
	call := at.call(takeScript, at.endsOf(r.Unspent.Stamp), args{
		{"callId", id},
		{"extraCost", r.Costs[0] - 1},
		{"laterCosts", joined(r.Costs[1:])},
		{"moreTokens", r.MostTokens - r.Costs[0]},
		{"seen", r.Seen.text()},
		{"tier", r.Tier},
		{"margin", at.Spec.Margin.Microseconds()},
		{"observing", r.Observing},
		{"probe", int(r.Probe)},
		{"horizon", r.Horizon},
		{"lead", r.Lead},
		{"life", r.Life},
		{"party", r.Party.Name},
		{"rank", int(r.Party.Rank)},
		{"waiting", r.Party.Waiting},
		{"waitingSince", joined(r.WaitingSince)},
		{"weight", r.Party.Weight},
		{"grace", grace.Microseconds()},
		{"longestAbsence", r.Party.LongestAbsence.Microseconds()},
		{"unspent", r.Unspent.Count},
		{"exchanges", r.Exchanges},
		{"unspentStamp", r.Unspent.Stamp},
	})
	if slots := at.Spec.Slots; slots > 0 {
		call.Args = args{
			{"slotLimit", slots},
			{"reservedSlots", at.Spec.Reserved(int64(slots))},
			{"holders", strings.Join(r.Holders, " ")},
			{"ended", strings.Join(r.Ended, " ")},
			{"leaseEnd", at.Stamp + SlotLease.Microseconds()},
		}.appendTo(call.Args)
	}
	if i := at.Spec.spacedIndex(); i >= 0 {
		call.Args = args{{"spacedWindow", i + 1}, {"previousCallId", r.Previous.callID}, {"previousStamp", r.Previous.Stamp}}.appendTo(call.Args)
	}
	if at.Spec.Slots > 0 || r.Unspent.Count > 0 {
		call.Keys = at.allKeys(r.RefundID)
	}
	return call
}

// readHead reads the field "m": "<createdAt> <updatedAt> <lastStamp> <keepUntil> <spent> ...".
func readHead(text string) (s Snapshot, spent int64) {
	for _, field := range []*int64{&s.Version.CreatedAt, &s.Version.UpdatedAt, &s.LastStamp, &s.KeepUntil, &spent} {
		var digits string
		digits, text, _ = strings.Cut(text, " ")
		*field, _ = strconv.ParseInt(digits, 10, 64)
	}
	return s, spent
}

func (r reply) result(callID string) Result {
	snapshot, spent := readHead(r.text("head"))
	snapshot.Used = r.numbers("used")
	return Result{
		Tokens:         r.number("tokens"),
		Outcome:        Outcome(r.number("outcome")),
		Opens:          r.numbers("opens"),
		ComeBack:       r.number("comeBack"),
		Early:          r.number("early"),
		WouldHold:      r.number("wouldHold"),
		Room:           r.number("room"),
		RoomSoon:       r.number("roomSoon"),
		FreeSlots:      r.number("freeSlots"),
		SlotsAreShared: r.number("slotsAreShared") == 1,
		Spent:          spent,
		Grant:          GrantRef{callID, snapshot.LastStamp},
		Snapshot:       snapshot,
		API:            r.apiState(),
		Event:          r.event(),
	}
}

// MinGrace allows for a caller's timer and scheduling. lua/take.lua has the same default.
const MinGrace = 25 * time.Millisecond

func joined(numbers []int64) string {
	var text []byte
	for _, n := range numbers {
		text = append(strconv.AppendInt(text, n, 10), ' ')
	}
	return string(text)
}
