package limit

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/limit/iolock"
)

// Receipt records how one request was paid for, so that its cost can be settled later.
// It is safe for concurrent use.
type Receipt struct {
	task   *Admission // nil outside a task
	paused int        // the line that is settled when no limit is named

	mu    iolock.Mutex
	lines []receiptLine
}

// receiptLine is what a request paid at one key.
type receiptLine struct {
	key *key
	// prepaid came from the task's own cost, which is its share at taskIndex.
	prepaid   int64
	taskIndex int
	// shares came from the task's reserve and from the limiter.
	shares []share
}

// newReceipt describes an admitted request. It has no payments outside a task.
func newReceipt(request, task *Admission, payments []payment) *Receipt {
	r := &Receipt{task: task, paused: int(request.paused), lines: make([]receiptLine, request.count)}
	for i, s := range request.ownShares() {
		line := &r.lines[i]
		line.key = s.grant.key
		if task != nil {
			p := payments[i]
			line.prepaid, line.taskIndex = p.prepaid, p.index
			if p.fromReserve > 0 {
				line.shares = append(line.shares, share{grant: p.share.grant, cost: p.fromReserve})
			}
		}
		if !s.prepaid {
			line.shares = append(line.shares, s)
		}
	}
	return r
}

type receiptKey struct{}

// WithReceipts gives a context whose requests each leave their receipt in latest.
func WithReceipts(ctx context.Context, latest *atomic.Pointer[Receipt]) context.Context {
	return context.WithValue(ctx, receiptKey{}, latest)
}

// receiptsOf gives nil unless ctx comes from WithReceipts.
func receiptsOf(ctx context.Context) *atomic.Pointer[Receipt] {
	latest, _ := ctx.Value(receiptKey{}).(*atomic.Pointer[Receipt])
	return latest
}

// lineOf gives nil if the request was not admitted under the limit. r may be nil.
func (r *Receipt) lineOf(limit string) *receiptLine {
	if r == nil {
		return nil
	}
	if limit == "" {
		return &r.lines[r.paused]
	}
	for i := range r.lines {
		if r.lines[i].key.limit.name == limit {
			return &r.lines[i]
		}
	}
	return nil
}

// Settle corrects the request's cost under one limit. r may be nil.
func (r *Receipt) Settle(ctx context.Context, limit string, cost int64) error {
	line := r.lineOf(limit)
	if line == nil {
		return fmt.Errorf("%w: no request was admitted under a limit named %q", ErrInvalidNeed, limit)
	}
	if err := checkSettled(limit, cost); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	before := line.total()
	err := line.settle(ctx, r.task, cost)
	if r.task != nil {
		r.task.lock()
		defer r.task.unlock()
		r.task.task.noteSettled(line.key, line.total()-before)
	}
	return err
}

func (line *receiptLine) total() int64 {
	total := line.prepaid
	for _, s := range line.shares {
		total += s.cost
	}
	return total
}

// settle gives tokens back to the grants that they came from, the last first.
func (line *receiptLine) settle(ctx context.Context, task *Admission, cost int64) error {
	for i := range slices.Backward(line.shares) {
		s := &line.shares[i]
		if err := s.settle(ctx, max(s.cost+cost-line.total(), 0)); err != nil {
			return err
		}
	}
	change := cost - line.total()
	if change == 0 {
		return nil
	}
	task.lock()
	defer task.unlock()
	if task.task.settled[line.taskIndex] { // that corrected all that the task's own cost paid for
		return nil
	}
	s := &task.shares[line.taskIndex]
	before := s.cost
	err := s.settle(ctx, before+change)
	line.prepaid += s.cost - before
	return err
}

// noteSettled needs t.mu.
func (t *task) noteSettled(k *key, change int64) {
	if log := t.requested[keyName{k.limit.name, k.name}]; log != nil && change != 0 {
		log.noteSpent(time.Now(), change)
	}
}
