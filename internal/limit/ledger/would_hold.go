package ledger

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/keys"
	"github.com/sluice/sluice/internal/limit/pipe"
)

var wouldHoldScript = script("would_hold")

// Tally is what a limit would have held, had it been enforced.
type Tally struct {
	Since            int64
	Calls, WouldHold int64
	// Keys are those with the most calls held, most first.
	Keys []KeyTally
}

// KeyTally is one key's part of a Tally.
type KeyTally struct {
	Key       string
	WouldHold int64
}

// TallyKey names the tally of a limit.
func (s *Store) TallyKey(limit string) string {
	return s.space.Global("observed:{" + keys.Pair(limit, "") + "}")
}

// AddToTally counts calls, of which wouldHold has some by key.
func (s *Store) AddToTally(ctx context.Context, limit string, now, calls int64, wouldHold map[string]int64) error {
	call := s.tallyCall(limit, now, calls)
	for key, count := range wouldHold {
		call.Args = append(call.Args, key, count)
	}
	return s.pipe.Run(ctx, call).Err()
}

// ReadTally gives the zero value if nothing was counted.
func (s *Store) ReadTally(ctx context.Context, limit string) (t Tally, err error) {
	reply, err := s.pipe.Run(ctx, s.tallyCall(limit, 0, 0)).StringSlice()
	for entry := range slices.Chunk(reply, 2) {
		score, _ := strconv.ParseFloat(entry[1], 64)
		switch key, _ := strings.CutPrefix(entry[0], "="); entry[0] {
		case "since":
			t.Since = int64(score)
		case "calls":
			t.Calls = int64(score)
		case "held":
			t.WouldHold = int64(score)
		default:
			t.Keys = append(t.Keys, KeyTally{key, int64(score)})
		}
	}
	return t, err
}

func (s *Store) tallyCall(limit string, now, calls int64) pipe.Call {
	key := s.TallyKey(limit)
	return pipe.Call{Script: wouldHoldScript, Keys: []string{key, key + ":" + s.NewID()}, Args: []any{now, calls}}
}
