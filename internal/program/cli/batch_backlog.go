package cli

import (
	"cmp"
	"container/heap"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/status/forecast"
)

const (
	// storeBytes bounds the lines in the embedded store. A line is copied several times on its way to the API.
	// Lanes that have no line there may take as much again, so that no other lane can shut them out.
	storeBytes = 16 << 20
	// taskBytes is added to a line's length, so that the store holds about 2,000 short lines.
	taskBytes = 8 << 10
	// refillBytes is the room that is worth a round trip at once.
	refillBytes = storeBytes / 40
	// A lane whose keys have no room stays out of a crowded store if that lasts over shortWait. It is looked at again within longestRest.
	shortWait, longestRest = time.Second, 10 * time.Minute
	// mostGates bounds the keys that the forecast goes by.
	mostGates = 10_000
	notInHeap = -1
)

// A backlog holds the lines that are to run, and chooses which go into the
// embedded store. Room goes to the lane that has least there, so a tenant that
// has to wait cannot fill the store. After the last add it is safe for concurrent use.
type backlog struct {
	read     func(index int64) (routedLine, error)
	ownWait  func([]limit.Need) time.Duration
	overhead int64
	lanes    map[queue.Lane]*backlogLane
	// sequences has the lane of each sequence's first line. The others follow it there, or they could pass it.
	sequences map[string]*backlogLane
	roomy     chan struct{} // told when refillBytes are free

	mu          sync.Mutex
	waiting     laneHeap
	stored      map[int64]storedLine // by index
	storedBytes int64
	demand      map[queue.Gate]*keyLoad
}

type backlogLane struct {
	indexes     []int64 // of its lines that are not yet in the store
	storedBytes int64
	position    int // in the heap
}

type storedLine struct {
	lane  *backlogLane
	bytes int64
	route queue.Route
}

func newBacklog(slots int, read func(int64) (routedLine, error), ownWait func([]limit.Need) time.Duration) *backlog {
	return &backlog{
		read: read, ownWait: ownWait, overhead: int64(min(taskBytes, storeBytes/(2*slots))),
		lanes: map[queue.Lane]*backlogLane{}, sequences: map[string]*backlogLane{}, roomy: make(chan struct{}, 1),
		stored: map[int64]storedLine{}, demand: map[queue.Gate]*keyLoad{},
	}
}

// add puts a line at the end of its lane.
func (b *backlog) add(index int64) error {
	line, err := b.read(index)
	if err != nil {
		return err
	}
	route := line.route
	for gate := range route.Demands {
		if b.demand[gate] == nil && len(b.demand) < mostGates {
			name, key := gate.Split()
			b.demand[gate] = &keyLoad{need: limit.Need{Limit: name, Key: key, Urgent: route.Lane.IsUrgent()}}
		}
	}
	b.changeDemand(route, 1)
	lane := cmp.Or(b.sequences[line.sequence], b.lanes[route.Lane])
	if lane != nil {
		lane.indexes = append(lane.indexes, index)
	} else {
		lane = &backlogLane{indexes: []int64{index}}
		b.lanes[route.Lane] = lane
		heap.Push(&b.waiting, lane)
	}
	if line.sequence != "" {
		b.sequences[line.sequence] = lane
	}
	return nil
}

func (b *backlog) changeDemand(route queue.Route, sign int64) {
	for gate, demand := range route.Demands {
		if total := b.demand[gate]; total != nil {
			total.need.Cost += sign * demand.Cost
			total.lines += sign
			total.pace += time.Duration(sign) * demand.Pace
		}
	}
}

// take gives the next line for the store, if there is one and room for it.
func (b *backlog) take() (line routedLine, found bool, err error) {
	for {
		lane, crowded := b.nextLane()
		if lane == nil {
			return routedLine{}, false, nil
		}
		if line, err = b.read(lane.indexes[0]); err != nil {
			return routedLine{}, false, err
		}
		var wait time.Duration
		if crowded {
			wait = b.ownWait(line.needs)
		}
		if wait <= shortWait {
			b.store(lane, line)
			return line, true, nil
		}
		time.AfterFunc(min(wait-shortWait/2, longestRest), func() {
			b.mu.Lock()
			defer b.mu.Unlock()
			heap.Push(&b.waiting, lane)
		})
	}
}

// nextLane takes a lane off the heap. crowded tells that it has no line in a store that is filling up.
func (b *backlog) nextLane() (lane *backlogLane, crowded bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.waiting) == 0 {
		return nil, false
	}
	isAbsent := b.waiting[0].storedBytes == 0
	if b.storedBytes >= 2*storeBytes || b.storedBytes >= storeBytes && !isAbsent {
		return nil, false
	}
	return heap.Pop(&b.waiting).(*backlogLane), isAbsent && b.storedBytes >= storeBytes/2
}

func (b *backlog) store(lane *backlogLane, line routedLine) {
	b.mu.Lock()
	defer b.mu.Unlock()
	bytes := int64(len(line.payload)) + b.overhead
	b.stored[line.index] = storedLine{lane: lane, bytes: bytes, route: line.route}
	b.storedBytes += bytes
	lane.storedBytes += bytes
	if lane.indexes = lane.indexes[1:]; len(lane.indexes) > 0 {
		heap.Push(&b.waiting, lane)
	}
}

// remove frees a line's room. It may be called again.
func (b *backlog) remove(index int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	line, found := b.stored[index]
	if !found {
		return
	}
	delete(b.stored, index)
	b.changeDemand(line.route, -1)
	b.storedBytes -= line.bytes
	if line.lane.storedBytes -= line.bytes; line.lane.position != notInHeap {
		heap.Fix(&b.waiting, line.lane.position)
	}
	if storeBytes-b.storedBytes >= refillBytes {
		notify(b.roomy)
	}
}

// heaviestLoads gives what the unfinished lines ask of the keys that they need for longest.
func (b *backlog) heaviestLoads() []forecast.Load {
	b.mu.Lock()
	byLimit := map[string][]*keyLoad{}
	for _, load := range b.demand {
		if load.lines > 0 {
			byLimit[load.need.Limit] = append(byLimit[load.need.Limit], new(*load))
		}
	}
	b.mu.Unlock()
	return heaviestLoads(byLimit)
}

// A laneHeap has first the lane with least in the store, and among equals the earliest in the input.
type laneHeap []*backlogLane

func (h laneHeap) Len() int { return len(h) }

func (h laneHeap) Less(i, j int) bool {
	return cmp.Or(cmp.Compare(h[i].storedBytes, h[j].storedBytes), cmp.Compare(h[i].indexes[0], h[j].indexes[0])) < 0
}

func (h laneHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].position, h[j].position = i, j
}

func (h *laneHeap) Push(x any) {
	l := x.(*backlogLane)
	l.position, *h = len(*h), append(*h, l)
}

func (h *laneHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h, last.position = (*h)[:len(*h)-1], notInHeap
	return last
}

// notify wakes whoever waits on a channel with room for one, now or later.
func notify(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
