package lanes

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/queue"
)

// A parked task takes more memory than a pending one, so parking a backlog could fill Redis. When memory
// is short, tasks stay pending instead. They are parked in their order as those ahead of them finish.

const (
	// fewParked may always be parked, so that a backlog keeps its rate.
	fewParked = 1000
	// sparePerTask is the bytes to leave free for each parked task, which is more than parking it took.
	sparePerTask = 500
	// mostPerTask is well above the bytes that parking a task takes, so that little of the spare is used between looks.
	mostPerTask  = 4000
	largestProbe = 8 << 20
	// pendingRest is how long the pending list is left alone after a task had to stay there.
	pendingRest = 100 * time.Millisecond
)

var memoryScript = queue.NewScript(luaFiles, "read_memory", "memory")

// memory is what a worker knows of the room for parking in one queue.
type memory struct {
	mu     sync.Mutex
	parked int // as of the latest view
	short  bool
	// Unless memory is short, the last answer holds until so many tasks are parked, or until that time.
	goodFor   int
	goodUntil time.Time
	restUntil time.Time
}

// saw notes a view, and hides its pending tasks while those rest.
func (m *memory) saw(v View) View {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.parked = v.Scheduled
	if time.Now().Before(m.restUntil) {
		v.Pending = 0
	}
	return v
}

func (m *memory) rest() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.restUntil = time.Now().Add(pendingRest)
}

func (m *memory) rests() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return time.Now().Before(m.restUntil)
}

// memoryIsShort tells whether a commit has to leave pending tasks unparked. One that starts tasks
// goes by the last answer, since its tokens are short-lived.
func (s Store) memoryIsShort(ctx context.Context, moves []Move) bool {
	m := s.memory
	m.mu.Lock()
	parked, short := m.parked, m.short
	isFresh := !short && parked < m.goodFor && time.Now().Before(m.goodUntil)
	m.mu.Unlock()
	if parked < fewParked {
		return false
	}
	if isFresh || slices.ContainsFunc(moves, Move.starts) || !slices.ContainsFunc(moves, Move.parksPending) {
		return short
	}
	spare, err := s.spareMemory(ctx, int64(parked)*sparePerTask)
	if err != nil { // the commit will meet the same fault
		return short
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.short, m.goodFor, m.goodUntil = spare == 0, parked+int(spare/mostPerTask), time.Now().Add(time.Second)
	return m.short
}

func (m Move) starts() bool { return m.Action == Start }

func (m Move) parksPending() bool {
	return m.From.IsZero() && (m.Action == Park || m.Action == ParkBehind || m.Action == Join)
}

// spareMemory gives how many bytes it has made sure are free, or 0 if too few are. A tenth of Redis's limit is always enough.
func (s Store) spareMemory(ctx context.Context, wanted int64) (int64, error) {
	reply, err := s.queue.Ask(ctx, memoryScript, nil)
	switch {
	case err != nil:
		return 0, err
	case !reply.Has("used") || !reply.Has("most"):
		return s.probeMemory(ctx, min(wanted, largestProbe)), nil
	case reply.Int64("most") == 0:
		return wanted, nil
	}
	most := reply.Int64("most")
	if wanted = min(wanted, most/10); most-reply.Int64("used") < wanted {
		return 0, nil
	}
	return wanted, nil
}

// probeMemory is spareMemory for a server that refuses INFO. It takes the bytes, sees whether Redis then
// refuses a write, and frees them. Redis reads the three commands at once, so no other client comes between.
func (s Store) probeMemory(ctx context.Context, wanted int64) int64 {
	pipe, key := s.queue.Redis().Pipeline(), s.queue.Key("probe")
	pipe.SetRange(ctx, key, wanted, "x")
	write := pipe.SetXX(ctx, s.queue.Key("absent"), "", 0)
	pipe.Del(ctx, key)
	_, _ = pipe.Exec(ctx) // only a refusal for lack of memory matters
	if redis.IsOOMError(write.Err()) {
		return 0
	}
	return wanted
}
