package admit

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/counter"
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
	key *counter.Key
	// prepaid came from the task's own cost, which is its share at taskIndex.
	prepaid   int64
	taskIndex int
	// shares came from the task's allowance and from the limiter.
	shares []counter.Share
}

// newReceipt describes an admitted request. It has no payments outside a task.
func newReceipt(request, task *Admission, payments []payment) *Receipt {
	r := &Receipt{task: task, paused: int(request.paused), lines: make([]receiptLine, request.count)}
	for i, s := range request.ownShares() {
		line := &r.lines[i]
		line.key = s.Key()
		if task != nil {
			p := payments[i]
			line.prepaid, line.taskIndex = p.prepaid, p.index
			if p.fromAllowance > 0 {
				line.shares = append(line.shares, p.share.Part(p.fromAllowance))
			}
		}
		if !s.IsStandIn() {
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
func (r *Receipt) lineOf(name string) *receiptLine {
	if r == nil {
		return nil
	}
	if name == "" {
		return &r.lines[r.paused]
	}
	for i := range r.lines {
		if r.lines[i].key.Limit.Name == name {
			return &r.lines[i]
		}
	}
	return nil
}

// Settle corrects the request's cost under one limit. r may be nil.
func (r *Receipt) Settle(ctx context.Context, name string, cost int64) error {
	line := r.lineOf(name)
	if line == nil {
		return fmt.Errorf("%w: no request was admitted under a limit named %q", limit.ErrInvalidNeed, name)
	}
	if err := checkSettled(name, cost); err != nil {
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
		total += s.Cost
	}
	return total
}

// settle gives tokens back to the grants that they came from, the last first.
func (line *receiptLine) settle(ctx context.Context, task *Admission, cost int64) error {
	for i := range slices.Backward(line.shares) {
		s := &line.shares[i]
		if err := s.Settle(ctx, max(s.Cost+cost-line.total(), 0)); err != nil {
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
	before := s.Cost
	err := s.Settle(ctx, before+change)
	line.prepaid += s.Cost - before
	return err
}

// noteSettled needs t.mu.
func (t *task) noteSettled(k *counter.Key, change int64) {
	if log := t.requested[k.KeyName()]; log != nil && change != 0 {
		log.noteSpent(time.Now(), change)
	}
}
