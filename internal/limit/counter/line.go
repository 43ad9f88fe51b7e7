package counter

import (
	"container/heap"
	"container/list"
	"maps"
	"math"
	"sync"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/ledger"
	"github.com/sluice/sluice/internal/turns"
)

// A key has a line for each rank. The first of each line asks Redis, which decides between them.
type lines [ledger.RankUrgent + 1]Line

// Line orders the callers of one process that wait for a key. Tenants take turns by tokens
// and weights, and each one's callers are first in, first out.
type Line struct {
	mu      sync.Mutex
	length  int
	weight  float64 // of the tenants that wait
	waiting tenantHeap
	// tenants also has some that no longer wait, so that leaving does not wipe out what they have had.
	tenants map[limit.KeyName]*tenantInLine
	level   turns.Level
}

type tenantInLine struct {
	turn   turns.Turn
	weight float64
	places list.List // of *Place
	index  int       // in the heap
}

// Place is one caller's stay in a line.
type Place struct {
	key        *Key
	line       *Line
	tenant     *tenantInLine
	element    *list.Element
	since      int64
	mayBeFirst chan struct{}
}

// HasWaiters tells whether any of the key's lines has a caller in it.
func (k *Key) HasWaiters() bool { return k.waiters.Load() > 0 }

// Line gives the key's line for a rank.
func (k *Key) Line(r ledger.Rank) *Line {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.lines == nil {
		k.lines = new(lines)
	}
	return &k.lines[r]
}

// Size gives how many callers wait.
func (l *Line) Size() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.length
}

// Weight is the sum of the waiting tenants' weights.
func (l *Line) Weight() float64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return math.Round(l.weight*1000) / 1000
}

// Join puts a caller behind those of its tenant that have waited since no later.
func (k *Key) Join(r ledger.Rank, tenant limit.KeyName, weight float64, since int64) *Place {
	k.waiters.Add(1)
	l := k.Line(r)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.length == 0 {
		l.tenants, l.level, l.weight = map[limit.KeyName]*tenantInLine{}, turns.Level{}, 0
	} else if len(l.tenants) > 2*len(l.waiting)+64 {
		maps.DeleteFunc(l.tenants, func(_ limit.KeyName, t *tenantInLine) bool { return t.places.Len() == 0 })
	}
	t := l.tenants[tenant]
	if t == nil {
		t = &tenantInLine{}
		l.tenants[tenant] = t
	}
	if t.places.Len() == 0 {
		t.turn, t.weight, l.weight = l.level.Rejoin(t.turn, 0), weight, l.weight+weight
		heap.Push(&l.waiting, t)
	}
	p := &Place{key: k, line: l, tenant: t, since: since, mayBeFirst: make(chan struct{}, 1)}
	p.element = t.places.PushBack(p)
	for ahead := p.element.Prev(); ahead != nil && ahead.Value.(*Place).since > since; ahead = p.element.Prev() {
		t.places.MoveBefore(p.element, ahead)
	}
	l.length++
	return p
}

// MayBeFirst hears when the caller ahead has left.
func (p *Place) MayBeFirst() <-chan struct{} { return p.mayBeFirst }

// IsFirst tells whether it is this caller's turn to ask.
func (p *Place) IsFirst() bool {
	l := p.line
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.waiting[0].places.Front() == p.element
}

// Leave is told the tokens that the caller was given, if any, and its weight by now.
func (p *Place) Leave(tokens int64, weight float64) {
	defer p.key.waiters.Add(-1)
	l := p.line
	l.mu.Lock()
	defer l.mu.Unlock()
	t := p.tenant
	if tokens > 0 {
		l.level.Reach(l.waiting[0].turn)
		t.turn = t.turn.After(float64(tokens), weight)
	}
	if t.places.Remove(p.element); t.places.Len() == 0 {
		heap.Remove(&l.waiting, t.index)
		l.weight -= t.weight
	} else {
		heap.Fix(&l.waiting, t.index)
	}
	if l.length--; l.length > 0 {
		select {
		case l.waiting[0].places.Front().Value.(*Place).mayBeFirst <- struct{}{}:
		default:
		}
	}
}

// tenantHeap has the tenant with the lowest turn first.
type tenantHeap []*tenantInLine

func (h *tenantHeap) Len() int           { return len(*h) }
func (h *tenantHeap) Less(i, j int) bool { return (*h)[i].turn < (*h)[j].turn }

func (h *tenantHeap) Swap(i, j int) {
	s := *h
	s[i], s[j] = s[j], s[i]
	s[i].index, s[j].index = i, j
}

func (h *tenantHeap) Push(x any) {
	t := x.(*tenantInLine)
	t.index, *h = len(*h), append(*h, t)
}

func (h *tenantHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
