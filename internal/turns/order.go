package turns

import "container/heap"

// Taker is one who takes turns. It keeps its turn while it is out of the [Order].
type Taker[T any] struct {
	Value T

	turn    Turn
	waits   bool
	arrival uint64
	index   int // in the heap
}

// Turn gives the turn that was last set.
func (t *Taker[T]) Turn() Turn { return t.turn }

// Order holds the takers that wait. The zero value is empty.
type Order[T any] struct {
	waiting  takerHeap[T]
	arrivals uint64
}

// Len counts the takers that wait.
func (o *Order[T]) Len() int { return len(o.waiting) }

// First gives the taker with the lowest turn, or nil if none waits. A tie goes to the one that was added first.
func (o *Order[T]) First() *Taker[T] {
	if len(o.waiting) == 0 {
		return nil
	}
	return o.waiting[0]
}

// Set gives a taker its turn, and adds it if it does not wait yet.
func (o *Order[T]) Set(t *Taker[T], turn Turn) {
	t.turn = turn
	if t.waits {
		heap.Fix(&o.waiting, t.index)
		return
	}
	o.arrivals++
	t.waits, t.arrival = true, o.arrivals
	heap.Push(&o.waiting, t)
}

// Remove takes a taker out, if it waits.
func (o *Order[T]) Remove(t *Taker[T]) {
	if t.waits {
		t.waits = false
		heap.Remove(&o.waiting, t.index)
	}
}

type takerHeap[T any] []*Taker[T]

func (h *takerHeap[T]) Len() int { return len(*h) }

func (h *takerHeap[T]) Less(i, j int) bool {
	a, b := (*h)[i], (*h)[j]
	return a.turn < b.turn || a.turn == b.turn && a.arrival < b.arrival
}

func (h *takerHeap[T]) Swap(i, j int) {
	s := *h
	s[i], s[j] = s[j], s[i]
	s[i].index, s[j].index = i, j
}

func (h *takerHeap[T]) Push(x any) {
	t := x.(*Taker[T])
	t.index = len(*h)
	*h = append(*h, t)
}

func (h *takerHeap[T]) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
