package counter

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/limit"
)

// Opens gives the local time before which the call cannot start, or 0.
func (shares Shares) Opens() (at time.Duration) {
	for i := range shares {
		at = max(at, shares[i].Opens())
	}
	return at
}

// HaveExpired tells whether any share's tokens can no longer be spent.
func (shares Shares) HaveExpired() bool {
	return slices.ContainsFunc(shares, func(s Share) bool { return s.expiresBy(s.Key().env.Local()) })
}

// MakeUsable returns at a moment when every share is open, is alive and has its turn.
// Expired tokens are exchanged for ones that open within longestWait.
func (shares Shares) MakeUsable(ctx context.Context, longestWait time.Duration) (limit.Refusal, error) {
	e := shares[0].grant.key.env
	var slowest time.Duration
	for exchanges := 0; ; exchanges++ {
		// A wait for tokens to open is not lateness. If it made the next ones last longer, other processes would wait longer in turn.
		began := max(e.Local(), shares.Opens())
		if refusal, err := shares.awaitTurn(ctx); refusal.Refused() || err != nil {
			return refusal, err
		}
		now := e.Local()
		if !slices.ContainsFunc(shares, func(s Share) bool { return s.expiresBy(now) }) {
			return limit.Refusal{}, nil
		} else if exchanges == maxFetchTries {
			return limit.Refusal{}, limit.Unavailable(errTooSlow)
		} else if exchanges > 0 { // the next tokens must outlast whatever outlasted these
			slowest += max(now-began, 0)
		}
		if refusal, err := shares.exchangeAll(ctx, min(2*slowest, maxExtraLife), longestWait); refusal.Refused() || err != nil {
			return refusal, err
		}
		slowest = max(slowest, e.Local()-now)
		if refusal, err := shares.outlastOpening(ctx, longestWait); refusal.Refused() || err != nil {
			return refusal, err
		}
	}
}

// outlastOpening exchanges the tokens that would expire while the call waits for others to open.
func (shares Shares) outlastOpening(ctx context.Context, longestWait time.Duration) (limit.Refusal, error) {
	for i := range shares {
		s, opens := &shares[i], shares.Opens()
		if wait := opens - s.Key().env.Local(); wait > 0 && s.expiresBy(opens) {
			if refusal, err := s.exchange(ctx, wait, longestWait); refusal.Refused() || err != nil {
				return refusal, err
			}
		}
	}
	return limit.Refusal{}, nil
}

func (s *Share) expiresBy(local time.Duration) bool {
	return !s.grant.observed && (local >= s.grant.expires || s.grant.isOvertakenByPause())
}

// isAhead tells whether the grant's calls have to wait for its tokens, or for their turn.
func (g *grant) isAhead() bool { return g.opens != 0 || g.turn != nil }

// isOvertakenByPause tells whether the API has paused the key since tokens were taken ahead. Only Redis knows if that pause still stands.
func (g *grant) isOvertakenByPause() bool {
	if !g.isAhead() || g.isProbe {
		return false
	}
	g.key.mu.Lock()
	defer g.key.mu.Unlock()
	return g.key.pausedAt > g.askedAt
}

// exchangeAll exchanges, side by side, the tokens that have expired or would do so meanwhile.
func (shares Shares) exchangeAll(ctx context.Context, neededFor, longestWait time.Duration) (limit.Refusal, error) {
	var trip time.Duration
	for _, s := range shares {
		trip = max(trip, s.Key().RoundTrip())
	}
	var (
		exchanging sync.WaitGroup
		refusals   [limit.MaxNeeds]limit.Refusal
		errs       [limit.MaxNeeds]error
	)
	// Copies, so that the caller's shares can stay on its stack.
	renewed, by := slices.Clone(shares), shares[0].Key().env.Local()+2*trip+neededFor
	for i := range renewed {
		if s := &renewed[i]; s.expiresBy(by) {
			exchanging.Go(func() { refusals[i], errs[i] = s.exchange(ctx, max(neededFor, trip-s.Key().RoundTrip()), longestWait) })
		}
	}
	exchanging.Wait()
	copy(shares, renewed)
	return cmp.Or(refusals[:]...), cmp.Or(errs[:]...)
}

// awaitTurn waits for tokens that were taken ahead, and for the call's turn at each key that spaces calls.
func (shares Shares) awaitTurn(ctx context.Context) (limit.Refusal, error) {
	if !slices.ContainsFunc(shares, func(s Share) bool { return s.grant.isAhead() }) {
		return limit.Refusal{}, nil
	}
	last := slices.MaxFunc(shares, func(a, b Share) int { return cmp.Compare(a.Opens(), b.Opens()) })
	k, opens := last.Key(), last.Opens()
	for {
		wait := opens - k.env.Local()
		if wait <= 0 {
			if pause := shares.knownPause(); pause.Refused() {
				return pause, nil
			}
			if wait = shares.takeTurns(); wait <= 0 {
				return limit.Refusal{}, nil
			}
		}
		k.Limit.counter.listen() // for a pause that comes meanwhile
		if err := sleepPrecisely(ctx, wait); err != nil {
			return k.Refusal(limit.ReasonRate, last.Cost, opens-k.env.Local()), err
		}
	}
}

// knownPause gives a pause that this process has heard of while the call waited.
func (shares Shares) knownPause() limit.Refusal {
	for _, s := range shares {
		// Only a pause refuses a cost of 0. A breaker that has opened may have let this very call through.
		if pause := s.Key().KnownRefusal(0, s.grant.party, true); pause.Refused() && pause.Reason != limit.ReasonOutage {
			s.Key().Report(pause)
			return pause
		}
	}
	return limit.Refusal{}
}

// takeTurns takes the call's turn on each key that spaces calls, or gives how long to wait for one.
func (shares Shares) takeTurns() (wait time.Duration) {
	for _, s := range shares {
		if k, turn := s.grant.key, s.grant.turn; turn != nil && wait == 0 {
			wait = turn.take(k.env.Local, k.Bounds().Spec.Gap())
		}
	}
	return wait
}
