package pipe

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	maxBatch = 128
	// smallBatch is too small to be worth splitting.
	smallBatch = 8

	// Three batches in flight keep both ends of a short link busy. On a long
	// one, a call that waited for them would lose much of a round trip.
	nearBatches, farBatches = 3, 8
	farRoundTrip            = 400 * time.Microsecond
	// While no batch comes back, one more goes out at each stuckAfter, in case only their connections are stuck.
	stuckAfter = 5 * time.Millisecond
	maxBatches = 32

	maxRoundTrip = time.Second
	// A node counts as down when it has been silent for this long, plus four round trips.
	silenceAllowed = 400 * time.Millisecond
	probeInterval  = 200 * time.Millisecond
)

var (
	errSilent   = errors.New("the node does not answer")
	probeScript = redis.NewScript("return 1")
)

// link batches the calls to one node, and follows how that node is doing.
type link struct {
	pipe        *Pipe
	recentTrips atomic.Int64 // a moving average

	mu       sync.Mutex
	queue    []*request
	inFlight int // goroutines that send batches
	carried  int // calls in the batches that they send
	// gathering means that one of those has yet to take its first batch, which later calls can join.
	gathering bool
	lastSent  time.Time

	lastTrip, shortestTrip time.Duration
	silentSince            time.Time // the latest reply, or the first call after an idle spell
	failure                error     // of the latest batch to come back
	lastProbe              time.Time
}

func (l *link) roundTrip() time.Duration { return time.Duration(l.recentTrips.Load()) }

func (l *link) submit(r *request) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.submitLocked(r)
}

func (l *link) submitLocked(r *request) error {
	if l.pipe.ctx.Err() != nil {
		return errClosed
	}
	usual := nearBatches
	if l.shortestTrip > farRoundTrip {
		usual = farBatches
	}
	if !l.gathering && (l.inFlight < usual || l.inFlight < maxBatches && time.Since(l.lastSent) > stuckAfter) {
		// On a long link the first calls of a burst must not get a batch each, or the rest would wait a round trip.
		gathers := usual == farBatches && l.inFlight > 0
		if !l.pipe.spawn(func() { l.drain(gathers) }) {
			return errClosed
		}
		if l.lastSent = time.Now(); l.inFlight == 0 {
			l.silentSince = l.lastSent
		}
		l.inFlight, l.gathering = l.inFlight+1, gathers
	}
	l.queue = append(l.queue, r)
	return nil
}

func (l *link) drain(gathers bool) {
	if gathers {
		runtime.Gosched()
	}
	for batch := l.nextBatch(0); len(batch) > 0; batch = l.nextBatch(len(batch)) {
		l.send(batch)
	}
}

// batchSize keeps the batches on a short link even, so that Redis works on one while this process works on another.
func (l *link) batchSize() int {
	size := min(len(l.queue), maxBatch)
	if l.shortestTrip > farRoundTrip {
		return size
	}
	evenShare := (len(l.queue) + l.carried + nearBatches - 1) / nearBatches
	return min(size, max(evenShare, smallBatch))
}

// nextBatch is told the size of the caller's last batch, which has come back.
func (l *link) nextBatch(answered int) []*request {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.carried -= answered
	size := l.batchSize()
	batch := make([]*request, 0, size)
	for len(l.queue) > 0 && len(batch) < size {
		if r := l.queue[0]; !r.ended.Load() {
			batch = append(batch, r)
		}
		l.queue[0], l.queue = nil, l.queue[1:]
	}
	l.gathering = false
	if l.carried += len(batch); len(batch) == 0 {
		l.inFlight--
	} else {
		l.lastSent = time.Now()
	}
	return batch
}

func (l *link) send(batch []*request) {
	p := l.pipe
	ctx, cancel := context.WithTimeout(p.ctx, Timeout)
	defer cancel()
	started := time.Now()
	cmds := make([]*redis.Cmd, len(batch))
	pipeline := p.rdb.Pipeline()
	for i, r := range batch {
		sha := r.SHA
		if r.Script != nil {
			sha = r.Script.Hash()
		}
		cmds[i] = pipeline.EvalSha(ctx, sha, r.Keys, r.Args...)
	}
	_, err := pipeline.Exec(ctx)
	if err == nil || redis.HasErrorPrefix(err, "NOSCRIPT") {
		l.noteRoundTrip(time.Since(started))
	}
	if err != nil {
		for i, r := range batch {
			if r.Script != nil && redis.HasErrorPrefix(cmds[i].Err(), "NOSCRIPT") {
				cmds[i] = r.Script.Eval(ctx, pipeline, r.Keys, r.Args...)
			}
		}
		_, _ = pipeline.Exec(ctx) // each command carries its own error
	}
	l.noteHealth(cmds)
	p.calls.Add(int64(len(batch)))
	for i, r := range batch {
		if cmds[i].Err() != nil {
			p.failures.Add(1)
		}
		if r.ended.CompareAndSwap(false, true) {
			r.reply <- cmds[i]
		} else if r.Late != nil {
			r.Late(cmds[i])
		}
	}
}

func (l *link) noteRoundTrip(trip time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	sample := min(trip, l.lastTrip, maxRoundTrip)
	l.lastTrip = trip
	l.recentTrips.Store(int64(cmp.Or(l.roundTrip(), sample)+2*sample) / 3)
	// The shortest trip shows the distance, free of load. It creeps up, since a failover can move the node.
	if l.shortestTrip += l.shortestTrip / 1024; l.shortestTrip == 0 || trip < l.shortestTrip {
		l.shortestTrip = trip
	}
}

// noteHealth counts any answer from Redis as a sign of life: an error such as WRONGTYPE is one key's trouble.
func (l *link) noteHealth(cmds []*redis.Cmd) {
	var failure error
	for _, cmd := range cmds {
		if failure = cmd.Err(); failure == nil || errors.As(failure, new(redis.Error)) {
			failure = nil
			break
		}
	}
	if cmds[0].Err() == nil {
		l.pipe.nodesKnown.Store(true)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.failure, l.silentSince = failure, time.Now()
}

func (l *link) down(key string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	err := l.failure
	if err == nil && l.inFlight > 0 && time.Since(l.silentSince) > silenceAllowed+4*l.roundTrip() {
		err = errSilent
	}
	if err != nil && time.Since(l.lastProbe) > probeInterval && len(l.queue) == 0 {
		l.lastProbe = time.Now()
		_ = l.submitLocked(&request{Call: Call{Script: probeScript, Keys: []string{key}}, reply: make(chan *redis.Cmd, 1)})
	}
	return err
}
