package ledger

import (
	"cmp"
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

var takeScript = script("quick", "window", "ledger", "turns", "urgent", "adapt", "breaker", "take")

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
	Observed         // every call was admitted, because the limit is not enforced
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
	// Unspent tokens are given back first. They count once, however many
	// requests carry the same RefundID.
	Unspent  Tokens
	RefundID string
	// Previous is the caller's latest grant, where it spaces calls by itself.
	Previous GrantRef
	// WaitingSince is when each call of an urgent party began to wait. One more entry stands for calls behind those.
	WaitingSince []int64
	// Tier is noted in the ledger, for status.
	Tier string
	// Observing admits every call, and counts those that do not fit.
	Observing bool
	// Late is given a grant that came after Take had returned. It must not block.
	Late func(Tokens)
}

// Result answers a Request.
type Result struct {
	Tokens  int64
	Outcome Outcome
	// ComeBack is when the next call fits. It is 0 if all were admitted and one more would fit now.
	ComeBack int64
	// WouldHold is how many of the calls did not fit, if the outcome is Observed.
	WouldHold int64
	Room      int64 // tokens that are still free
	Spent     int64 // all that the ledger has ever granted
	Grant     GrantRef
	Snapshot  Snapshot
	API       APIState
	Event     Event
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
	call := at.call(takeScript, at.endsOf(r.Unspent.Stamp), id, r.Costs[0], r.MostTokens, r.Seen.CreatedAt, r.Seen.UpdatedAt)
	// Arguments that say nothing are left out, since each costs Redis time.
	spaced := at.Spec.spacedIndex()
	special := at.Urgent || at.Spec.Reserve > 0 || r.Tier != "" || r.Party.Weight != 0 || r.Observing
	general := special || spaced >= 0 || at.Spec.Slots > 0 || r.Unspent.Count > 0
	if general || r.Party.Name != "" || len(r.Costs) > 1 {
		call.Args = append(call.Args, r.Party.Name, max(r.Party.Grace, MinGrace).Microseconds(), r.Party.LongestAbsence.Microseconds(), joined(r.Costs[1:]))
	}
	if general {
		call.Args = append(call.Args, r.Unspent.Count, r.Unspent.Stamp,
			at.Spec.Slots, strings.Join(r.Holders, " "), at.Stamp+SlotLease.Microseconds(),
			spaced+1, r.Previous.callID, r.Previous.Stamp)
		call.Keys = at.allKeys(r.RefundID)
	}
	if special {
		call.Args = append(call.Args, r.Tier, cmp.Or(r.Party.Weight, 1), at.Spec.Reserved(int64(at.Spec.Slots)), r.Observing, joined(r.WaitingSince))
	}
	call.Late = func(cmd *redis.Cmd) {
		if reply, err := cmd.Int64Slice(); err == nil && reply[0] > 0 {
			r.Late(Tokens{reply[0], at.Stamp, at.Urgent})
		}
	}
	reply, err := s.pipe.Run(ctx, call).Int64Slice()
	if err != nil {
		return Result{}, err
	}
	used := reply[9:][:len(at.Spec.counted())]
	api, event := readAPIState(reply[9+len(used):])
	result := Result{
		API: api, Event: event,
		Tokens: reply[0], Outcome: Outcome(reply[1]), ComeBack: reply[2], Spent: reply[7], Room: reply[8],
		Grant:    GrantRef{id, at.Stamp},
		Snapshot: Snapshot{Version{reply[3], reply[4]}, reply[5], reply[6], used},
	}
	if result.Outcome == Observed {
		result.WouldHold, result.ComeBack = result.ComeBack, 0
	}
	return result, nil
}

// MinGrace allows for a caller's timer and scheduling. lua/take.lua has the same default.
const MinGrace = 25 * time.Millisecond

func joined(numbers []int64) []byte {
	text := []byte{}
	for _, n := range numbers {
		text = append(strconv.AppendInt(text, n, 10), ' ')
	}
	return text
}
