package dispatch

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/limit/clock"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/lanes"
	"github.com/sluice/sluice/internal/rules"
)

// trip is how long each call to a fake takes. It lets the fake clock move on even in a busy loop.
const trip = time.Millisecond

// A task's type is its key of the limit "api". One of this type has no limits.
const unlimited = "unlimited"

func gateFor(key string) queue.Gate { return queue.GateOf("api", key) }

func gateOfLane(lane queue.Lane) queue.Gate { return queue.ParseGate(lane.String()) }

func knownType(string) rules.Type { return rules.Type{Known: true} }

func needsOf(task *asynq.Task) ([]limit.Need, error) {
	if task.Type() == unlimited {
		return nil, nil
	}
	return []limit.Need{{Limit: "api", Key: task.Type(), Cost: 1}}, nil
}

func encode(t *testing.T, queueName, key, id string) lanes.Task {
	t.Helper()
	encoded, err := queue.Encode(asynq.NewTask(key, nil), asynq.TaskID(id), asynq.Queue(queueName))
	if err != nil {
		t.Fatal(err)
	}
	return lanes.Task{ID: id, Message: string(encoded.Message())}
}

// fakeStore is a queue in memory, with one lane at each gate.
type fakeStore struct {
	name string
	// These are set before the worker starts. They may block, and an error fails the call.
	beforeClaim, beforeCommit, beforePark func(context.Context) error

	mu        sync.Mutex
	pending   []lanes.Task
	gates     map[queue.Gate]*fakeGate
	claimEnds map[string]int64
	claims    int
	commits   []lanes.Commit
	putBack   []string
}

type fakeGate struct {
	due   int64
	width lanes.Width
	tasks []lanes.Task
}

func newStore(name string) *fakeStore {
	return &fakeStore{name: name, gates: map[queue.Gate]*fakeGate{}, claimEnds: map[string]int64{}}
}

// enqueue adds pending tasks, whose IDs are the key and a count from 0.
func (s *fakeStore) enqueue(t *testing.T, key string, count int) *fakeStore {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range count {
		s.pending = append(s.pending, encode(t, s.name, key, key+strconv.Itoa(i)))
	}
	return s
}

// parked is enqueue for tasks that wait at a gate which is due.
func (s *fakeStore) parked(t *testing.T, key string, count int) *fakeStore {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range count {
		task := encode(t, s.name, key, key+strconv.Itoa(i))
		task.Place = int64(1 + i)
		s.join(task, queue.LaneOf(gateFor(key)), time.Now().UnixMicro())
	}
	return s
}

func (s *fakeStore) join(task lanes.Task, lane queue.Lane, due int64) {
	gate := gateOfLane(lane)
	if s.gates[gate] == nil {
		s.gates[gate] = &fakeGate{due: due, width: lanes.DefaultWidth}
	}
	task.Lane = lane
	s.gates[gate].tasks = append(s.gates[gate].tasks, task)
	slices.SortStableFunc(s.gates[gate].tasks, func(a, b lanes.Task) int { return cmp.Compare(a.Place, b.Place) })
}

func (s *fakeStore) takeOut(id string, from queue.Lane) (task lanes.Task, found bool) {
	list, gate := &s.pending, s.gates[gateOfLane(from)]
	if gate != nil {
		list = &gate.tasks
	}
	i := slices.IndexFunc(*list, func(t lanes.Task) bool { return t.ID == id })
	if i < 0 {
		return task, false
	}
	task = (*list)[i]
	if *list = slices.Delete(*list, i, i+1); len(*list) == 0 {
		delete(s.gates, gateOfLane(from))
	}
	return task, true
}

func (s *fakeStore) gatesByDue() []queue.Gate {
	return slices.SortedFunc(maps.Keys(s.gates), func(a, b queue.Gate) int {
		return cmp.Or(cmp.Compare(s.gates[a].due, s.gates[b].due), cmp.Compare(a.String(), b.String()))
	})
}

func (s *fakeStore) view() lanes.View {
	v := lanes.View{Pending: len(s.pending), Claimed: len(s.claimEnds)}
	for i, name := range s.gatesByDue() {
		gate := s.gates[name]
		switch v.Scheduled += len(gate.tasks); i {
		case 0:
			v.FirstGate, v.FirstWidth, v.FirstDue = name, gate.width, gate.due
		case 1:
			v.SecondDue = gate.due
		}
	}
	return v
}

func (s *fakeStore) claimFrom(tasks []lanes.Task, most int, end int64) (claimed []lanes.Task) {
	for _, task := range tasks {
		if len(claimed) < most && s.claimEnds[task.ID] == 0 {
			claimed, s.claimEnds[task.ID] = append(claimed, task), end
		}
	}
	return claimed
}

func (s *fakeStore) Claim(ctx context.Context, r lanes.ClaimRequest) (c lanes.Claim, err error) {
	s.mu.Lock()
	s.claims++
	s.mu.Unlock()
	if err := travel(ctx, s.beforeClaim); err != nil {
		return c, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.claimEnds, func(_ string, end int64) bool { return end <= r.Now })
	for _, name := range r.Wake {
		if gate := s.gates[name]; gate != nil {
			gate.due = min(gate.due, r.Now)
		}
	}
	left := r.Slots
	for _, name := range s.gatesByDue() {
		gate := s.gates[name]
		if left == 0 || gate.due > r.Horizon || slices.Contains(r.Skip, name) {
			continue
		}
		open, most := gate.width.Open, left
		if !open {
			most, gate.due = min(left, gate.width.Tasks), r.ClaimEnd
			if s.claimEnds[gate.tasks[0].ID] != 0 {
				continue
			}
		}
		if tasks := s.claimFrom(gate.tasks, most, r.ClaimEnd); tasks != nil {
			left -= len(tasks)
			c.Gates = append(c.Gates, lanes.GateClaim{
				Gate: name, Quota: len(tasks), Open: open, NextTurn: float64(noOtherLane),
				Lanes: []lanes.LaneClaim{{Lane: queue.LaneOf(name), Tasks: tasks}},
			})
		}
	}
	c.Pending = s.claimFrom(s.pending, r.MostPending, r.ClaimEnd)
	c.PendingQuota, c.View = min(left, len(c.Pending)), s.view()
	return c, nil
}

func (s *fakeStore) Commit(ctx context.Context, now int64, c lanes.Commit) ([]lanes.Result, lanes.View, error) {
	s.mu.Lock()
	s.commits = append(s.commits, c)
	s.mu.Unlock()
	if err := travel(ctx, s.beforeCommit); err != nil {
		return nil, lanes.View{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	results := make([]lanes.Result, len(c.Moves))
	for i, m := range c.Moves {
		if m.Action == lanes.ParkBehind && s.gates[gateOfLane(m.Lane)] == nil {
			results[i].Outcome = lanes.Clear
			continue
		}
		delete(s.claimEnds, m.Task.ID)
		if results[i].Outcome = lanes.Left; m.Action == lanes.Leave {
			continue
		}
		if task, found := s.takeOut(m.Task.ID, m.From); found && m.Action == lanes.Start {
			results[i] = lanes.Result{Outcome: lanes.Started, Message: task.Message}
		} else if found {
			task.Place = m.Task.Place
			s.join(task, m.Lane, max(m.Due, now))
			results[i] = lanes.Result{Outcome: lanes.Parked, Gate: gateOfLane(m.Lane)}
		}
	}
	for _, update := range c.Gates {
		if gate := s.gates[update.Gate]; gate != nil {
			gate.due, gate.width = update.Due, cmp.Or(update.Width, gate.width)
		}
	}
	return results, s.view(), nil
}

func (s *fakeStore) Park(ctx context.Context, _ int64, _ string, task lanes.Task, p lanes.Parking) error {
	if err := travel(ctx, s.beforePark); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.join(task, p.Lane, p.Due)
	return nil
}

// PutBack only takes note, so that a task which runs is one that was never put back.
func (s *fakeStore) PutBack(_ context.Context, _ string, task lanes.Task) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.putBack = append(s.putBack, task.ID)
	return nil
}

func (*fakeStore) ForgetCall(context.Context, string, string) error { return nil }

func (*fakeStore) KeepAnswer(context.Context, string, lanes.Answer) error { return nil }

func (*fakeStore) SaveCheckpoint(context.Context, string, string, []byte) (bool, error) {
	return false, nil
}

func (*fakeStore) LoadCheckpoint(context.Context, string, string) ([]byte, bool, error) {
	return nil, false, nil
}

func (s *fakeStore) Search(ctx context.Context, _ lanes.SearchRequest) (lanes.Found, error) {
	if err := travel(ctx, s.beforeClaim); err != nil {
		return lanes.Found{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return lanes.Found{View: s.view()}, nil
}

func (*fakeStore) OthersWait(context.Context, int64, queue.Lane, []queue.Gate, bool) (bool, error) {
	return false, nil
}

func (*fakeStore) RoundTrip() time.Duration { return trip }

func (s *fakeStore) calls() (claims, commits int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.claims, len(s.commits)
}

func (s *fakeStore) putBackIDs() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.putBack)
}

func travel(ctx context.Context, hook func(context.Context) error) error {
	time.Sleep(trip)
	if hook == nil {
		return nil
	}
	return hook(ctx)
}

func hang(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

// firstTime makes a hook that acts on only the first call.
func firstTime(act func()) func(context.Context) error {
	unused := make(chan struct{}, 1)
	unused <- struct{}{}
	return func(context.Context) error {
		select {
		case <-unused:
			act()
		default:
		}
		return nil
	}
}

// fakeLimiter admits every task whose key is not full. Its verdicts carry no admission.
type fakeLimiter struct {
	hangingKey  string
	beforeAdmit func(context.Context) error
	step        atomic.Int64 // how far the shared clock is ahead
	farDelay    atomic.Int64 // how much longer the keys that begin with "far" take

	mu     sync.Mutex
	full   map[string]bool // for an hour
	asked  map[string]int  // batches, by their first key
	notify func(limit.Change)
}

func newLimiter(fullKeys ...string) *fakeLimiter {
	l := &fakeLimiter{full: map[string]bool{}, asked: map[string]int{}}
	for _, key := range fullKeys {
		l.full[key] = true
	}
	return l
}

func (l *fakeLimiter) AdmitBatch(ctx context.Context, b admit.Batch) []admit.Verdict {
	_ = travel(context.WithoutCancel(ctx), l.beforeAdmit) // the hook only delays
	if strings.HasPrefix(b.Tasks[0].Needs[0].Key, "far") {
		sleep(ctx, time.Duration(l.farDelay.Load()))
	}
	verdicts, hangs := make([]admit.Verdict, len(b.Tasks)), false
	l.mu.Lock()
	l.asked[b.Tasks[0].Needs[0].Key]++
	for i, task := range b.Tasks {
		refusal := limit.Refusal{Limit: "api", Key: task.Needs[0].Key, Reason: limit.ReasonRate, RetryAfter: time.Hour}
		switch {
		case refusal.Key == l.hangingKey:
			refusal.Reason, hangs = limit.ReasonUnavailable, true
			verdicts[i] = admit.Verdict{Refusal: refusal, Err: limit.ErrUnavailable}
		case l.full[refusal.Key]:
			verdicts[i].Refusal = refusal
		}
	}
	l.mu.Unlock()
	if hangs {
		<-ctx.Done()
	}
	return verdicts
}

func (*fakeLimiter) WeightAt([]limit.Need, string, string) float64 { return 1 }
func (*fakeLimiter) UseTiers([]limit.Need) []limit.Need            { return nil }
func (*fakeLimiter) ObservesAll([]limit.Need) bool                 { return false }

// makeRoom announces the change, as a refund does.
func (l *fakeLimiter) makeRoom(key string) {
	l.mu.Lock()
	delete(l.full, key)
	l.mu.Unlock()
	l.notify(limit.Change{Limit: "api", Key: key})
}

func (l *fakeLimiter) timesAsked(key string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.asked[key]
}

func (l *fakeLimiter) Watch(notify func(limit.Change)) (stop func()) {
	l.notify = notify
	return func() {}
}

func (*fakeLimiter) Check([]limit.Need) error         { return nil }
func (*fakeLimiter) Pace(...limit.Need) time.Duration { return 0 }
func (l *fakeLimiter) Now() time.Time                 { return time.Now().Add(time.Duration(l.step.Load())) }

func (*fakeLimiter) ReadClock(context.Context) (lease clock.Lease, _ error) {
	return lease, nil
}

// start runs a dispatcher until the test ends. Its queues are in order of priority, and that order is strict.
func start(t *testing.T, slots int, limiter Limiter, stores ...*fakeStore) *Dispatcher {
	queues := map[string]Queue{}
	for i, store := range stores {
		queues[store.name] = Queue{Store: store, Priority: len(stores) - i}
	}
	d := New(Config{
		Limiter: limiter, Queues: queues, Strict: true, Slots: slots, Logger: slog.New(slog.DiscardHandler),
		Deferred: func(context.Context, string, string, string) {},
	})
	d.Start(Setup{Needs: needsOf, Type: knownType})
	t.Cleanup(func() {
		d.Stop()
		d.Abandon()
		d.Close()
	})
	return d
}

// fakeServer plays asynq's part. It runs all that it is handed, so only the dispatcher bounds how many run at once.
type fakeServer struct {
	mu            sync.Mutex
	started       []string
	running, peak int
}

func serve(t *testing.T, d *Dispatcher, taskLength time.Duration) *fakeServer {
	s := &fakeServer{}
	go func() {
		for t.Context().Err() == nil {
			if encoded := d.Next(); encoded != "" {
				message := decode(t, encoded)
				s.mu.Lock()
				s.started, s.running = append(s.started, message.ID), s.running+1
				s.peak = max(s.peak, s.running)
				s.mu.Unlock()
				go s.handle(t, d, message, taskLength)
			}
		}
	}()
	return s
}

func (s *fakeServer) handle(t *testing.T, d *Dispatcher, message queue.Message, length time.Duration) {
	sleep(t.Context(), length)
	s.mu.Lock()
	s.running--
	s.mu.Unlock()
	d.Ending(message.Queue, message.ID)
}

func (s *fakeServer) seen() (started []string, peak int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.started), s.peak
}

func decode(t *testing.T, encoded string) queue.Message {
	message, err := queue.DecodeMessage([]byte(encoded))
	if err != nil {
		t.Error(err)
	}
	return message
}

// ids gives the IDs of a key's first tasks.
func ids(key string, count int) (list []string) {
	for i := range count {
		list = append(list, key+strconv.Itoa(i))
	}
	return list
}

func wantIDs(t *testing.T, what string, got, want []string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%s: %q, want %q", what, got, want)
	}
}

func (*fakeStore) Sample(context.Context, queue.Gate) (lanes.Sample, error) {
	return lanes.Sample{}, nil
}

func (*fakeLimiter) HoldsType([]limit.Need, string) bool { return false }
func (*fakeLimiter) Suspicion([]limit.Need, string) int  { return 0 }
func (*fakeLimiter) ProbesMade(limit.Refusal) int64      { return 0 }
