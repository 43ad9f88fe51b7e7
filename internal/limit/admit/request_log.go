package admit

import (
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/limit/ledger"
)

// maxLogEntries bounds the memory of a task that makes very many requests.
const maxLogEntries = 512

// requestLog is what one run of a task has asked of one key.
type requestLog struct {
	firstAt time.Time
	// span is how long tokens that were taken for an allowance at firstAt would count.
	span time.Duration
	// asked sums the costs of requests, made or refused. askedEarly sums those within span of the first.
	asked, askedEarly int64
	// made has the tokens that were spent, oldest first. A refund is a negative entry.
	made []spending
	// refused is the last request that found no room, unless a later one did.
	refused refusedRequest
}

type refusedRequest struct {
	at, giveUp time.Time
	cost       int64
}

type spending struct {
	at     time.Time
	tokens int64
}

func (l *requestLog) noteAsked(now time.Time, cost int64, span time.Duration) {
	if l.asked == 0 {
		l.firstAt, l.span = now, span
	}
	l.asked += cost
	if now.Sub(l.firstAt) < l.span {
		l.askedEarly += cost
	}
}

func (l *requestLog) noteSpent(now time.Time, tokens int64) {
	if len(l.made) == maxLogEntries {
		// Each pair keeps its earlier time, so the log never overstates what a window holds.
		for i := range maxLogEntries / 2 {
			l.made[i] = spending{l.made[2*i].at, l.made[2*i].tokens + l.made[2*i+1].tokens}
		}
		l.made = l.made[:maxLogEntries/2]
	}
	l.made = append(l.made, spending{now, tokens})
}

// overflows tells whether the logged requests alone left a window no room for the refused one, for as long as that would wait.
func (l *requestLog) overflows(w ledger.Window) bool {
	if l.refused.cost == 0 {
		return false
	}
	tokens, over := l.refused.cost, false
	for _, s := range slices.Backward(l.made) {
		age := l.refused.giveUp.Sub(s.at)
		if w.Kind != ledger.Drains && age >= w.Period {
			break
		}
		tokens += s.tokens
		if w.Kind == ledger.Drains {
			drained := float64(w.Count) * float64(age) / float64(w.Period)
			over = over || float64(tokens) > float64(w.Size)+drained
		} else {
			over = tokens > w.Size
		}
	}
	return over
}

// tightestSpan gives the time in which the smallest window, which bounds an allowance, opens again in full.
func tightestSpan(spec *ledger.Spec) (span time.Duration) {
	size := int64(math.MaxInt64)
	for _, w := range spec.Windows {
		if w.Size < size {
			size, span = w.Size, time.Duration(min(float64(w.Period)*float64(w.Size)/float64(w.Count), math.MaxInt64/2))
		}
	}
	return span
}
