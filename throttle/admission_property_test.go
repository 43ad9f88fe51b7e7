package throttle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/limit/follow"
)

// The limits of the random sequences. The first three count for an hour, so
// their counts in Redis can be held against the calls that were really made.
const (
	quota = "quota" // runs out
	slots = "slots" // has a concurrency
	extra = "extra" // is asked by requests and reserves, and never declared
	pace  = "pace"  // has a short window, and one key for all rounds

	quotaSize, slotCount = 25, 2
)

var paceRate = Rate{Count: 8, Per: 100 * ms, Window: Sliding}

func TestNoSequenceOfStepsPassesALimitOrGivesTokensBackTwice(t *testing.T) {
	for name, faults := range map[string][]fault{
		"a sound link": nil,
		"resends":      {sentAgain, lateCopy},
		"lost replies": {lostRequest, lostReply, sentAgain, lateCopy},
	} {
		for seed := range uint64(3) {
			t.Run(fmt.Sprint(name, " ", seed), func(t *testing.T) {
				onTimeline(t, func(tl timeline) { playRounds(tl, seed, faults) })
			})
		}
	}
}

func TestSettleInACancelledTaskCorrectsItsLatestRequestOnce(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		l, needs := tl.limiter(Limit{Rates: rates("100/1h")}), []limit.Need{{Limit: "api", Cost: 3}}
		tl.offer(l, 1, 1, costing(10)) // so that a refund too many would show
		task := l.core().AdmitBatch(tl.Context(), admit.Batch{Party: "workers", Tasks: []admit.TaskNeeds{{Needs: needs}}})[0].Admission
		task.Cancel()
		ctx := admit.NewContext(tl.Context(), task)
		request, _, err := l.core().AdmitRequest(ctx, needs, time.Time{})
		tl.must(err)
		request.Done()
		tl.must(task.Settle(ctx, "api", 1))
		tl.must(task.Settle(ctx, "api", 1))
		tl.at(time.Second)
		if used := tl.usage(l, "api", "").Rates[0].Used; used != 11 {
			tl.Errorf("Redis counts %d, want the first call's 10 and the request's 1", used)
		}
	})
}

// playRounds gives each round a key of its own, so that tokens which a lost reply wastes in one cannot hide a refund too many in another.
func playRounds(tl timeline, seed uint64, faults []fault) {
	const rounds, processes, callersEach, turnsEach = 12, 2, 3, 3
	limits := map[string]Limit{
		quota: {Rates: []Rate{{Count: quotaSize, Per: time.Hour}}},
		slots: {Rates: rates("100000000/1h"), Concurrency: slotCount},
		extra: {Rates: rates("100000000/1h")},
		pace:  {Rates: []Rate{paceRate}},
	}
	faulty, link := tl.throughFaultyLink(seed, faults...)
	var limiters []*Limiter
	for range processes {
		limiters = append(limiters, faulty.limiterOf(limits))
	}
	auditor, random := tl.limiterOf(limits), dice{rand.New(rand.NewPCG(seed, 1))}
	seen := &record{steps: map[string]int{}}
	for n := range rounds {
		r := &round{tl: tl, record: seen, key: strconv.Itoa(n), spent: map[string]int64{}}
		var callers sync.WaitGroup
		for i := range processes * callersEach {
			own := random.fork()
			callers.Go(func() {
				for range turnsEach {
					r.admitAndUse(limiters[i%processes], own)
				}
			})
		}
		callers.Wait()
		time.Sleep(200 * ms) // prefetched tokens go back, and late copies arrive
		r.audit(auditor, faults == nil)
	}
	seen.checkPace(tl)
	for _, step := range []string{"take", "wait", "batch", "reserve", "start", "request", "observe", "settle", "pushback", "cancel", "done"} {
		if seen.steps[step] == 0 {
			tl.Errorf("no sequence had the step %q: %v", step, seen.steps)
		}
	}
	if seen.mostRunning != slotCount {
		tl.Errorf("the most calls at once were %d, want %d", seen.mostRunning, slotCount)
	}
	if faults != nil && link.faultCount() == 0 {
		tl.Error("the link had no fault")
	}
}

// dice are for one goroutine.
type dice struct{ *rand.Rand }

func (d dice) fork() dice             { return dice{rand.New(rand.NewPCG(d.Uint64(), 1))} }
func (d dice) oneIn(n int) bool       { return d.IntN(n) == 0 }
func (d dice) cost() int64            { return 1 + d.Int64N(4) }
func (d dice) nap(upTo time.Duration) { time.Sleep(time.Duration(d.Int64N(int64(upTo)))) }

// record is what the callers of all rounds really did.
type record struct {
	mu          sync.Mutex // also guards each round and each use
	steps       map[string]int
	paced       []*admission
	mostRunning int
}

func (r *record) note(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

func (r *record) count(step string) { r.note(func() { r.steps[step]++ }) }

func (r *record) checkPace(tl timeline) {
	slices.SortFunc(r.paced, func(a, b *admission) int { return cmp.Compare(a.at, b.at) })
	if worst := excess(r.paced, paceRate, tl.start); worst > 0 || worst < -2 {
		tl.Errorf("the busiest window of %+v was over by %v, want it full or nearly so", paceRate, worst)
	}
}

// round is what the callers really did under one key.
type round struct {
	tl timeline
	*record
	key     string
	spent   map[string]int64 // the least that Redis must count, by limit
	running int
}

func (r *round) audit(l *Limiter, soundLink bool) {
	for _, name := range []string{quota, slots, extra} {
		usage := r.tl.usage(l, name, r.key)
		if used := usage.Rates[0].Used; used < r.spent[name] {
			r.tl.Errorf("round %s: Redis counts %d under %s, and calls spent %d", r.key, used, name, r.spent[name])
		}
		if soundLink && usage.Running != 0 {
			r.tl.Errorf("round %s: %d slots are held after every call has ended", r.key, usage.Running)
		}
	}
	if r.spent[quota] > quotaSize {
		r.tl.Errorf("round %s: calls spent %d of a quota of %d", r.key, r.spent[quota], quotaSize)
	}
}

// needs picks at least one of the limits.
func (r *round) needs(d dice, names ...string) (needs []limit.Need) {
	sure := d.IntN(len(names))
	for i, name := range names {
		if need := (limit.Need{Limit: name, Key: r.key, Cost: d.cost()}); i == sure || d.oneIn(2) {
			if name == pace {
				need.Key = ""
			}
			needs = append(needs, need)
		}
	}
	return needs
}

func costUnder(name string, needs []limit.Need) int64 {
	if i := slices.IndexFunc(needs, func(n limit.Need) bool { return n.Limit == name }); i >= 0 {
		return needs[i].Cost
	}
	return 0
}

// tolerate allows only the errors that a faulty link explains.
func (r *round) tolerate(err error) {
	if err != nil && !errors.Is(err, ErrUnavailable) {
		r.tl.Error(err)
	}
}

// admitAndUse asks for admission in one of the three ways, and uses all that it gets.
func (r *round) admitAndUse(l *Limiter, d dice) {
	d.nap(20 * ms)
	ctx, needs := r.tl.Context(), r.needs(d, slots, quota, pace)
	switch d.IntN(4) {
	case 0:
		var public []Need
		for _, need := range needs {
			public = append(public, Need{Limit: need.Limit, Key: need.Key, Cost: need.Cost, Urgent: need.Urgent})
		}
		permit, err := l.Take(ctx, public...)
		if r.tolerate(err); permit.OK {
			r.count("take")
			r.newUse(l, &permit.admission, needs).asDirectCall(d)
		}
	case 1:
		a, _, err := l.core().Wait(ctx, needs, time.Now().Add(150*ms))
		if r.tolerate(err); a.Admitted() {
			r.count("wait")
			r.newUse(l, &a, needs).asDirectCall(d)
		}
	default:
		r.admitBatch(l, d)
	}
}

func (r *round) admitBatch(l *Limiter, d dice) {
	batch := admit.Batch{Party: "workers", StartDelay: time.Duration(d.IntN(3)) * ms}
	for range 1 + d.IntN(3) {
		task := admit.TaskNeeds{Needs: r.needs(d, slots, quota, pace)}
		if d.oneIn(2) {
			task.Allowance = r.needs(d, []string{quota, slots, extra}[d.IntN(3)])[0]
		}
		batch.Tasks = append(batch.Tasks, task)
	}
	var tasks sync.WaitGroup
	for i, verdict := range l.core().AdmitBatch(r.tl.Context(), batch) {
		if r.tolerate(verdict.Err); verdict.Admission == nil {
			continue
		}
		u, own := r.newUse(l, verdict.Admission, batch.Tasks[i].Needs), d.fork()
		r.count("batch")
		if reserve := batch.Tasks[i].Allowance; reserve.Cost > 0 {
			r.count("reserve")
			u.hasSlot = u.hasSlot || reserve.Limit == slots
		}
		tasks.Go(func() { u.asTask(own) })
	}
	tasks.Wait()
}

// use is what was really done with one admission.
type use struct {
	*round
	l         *Limiter
	admission *admit.Admission
	declared  []limit.Need
	hasSlot   bool

	inSlot bool
	// called means that a step which shows that the call was made has returned.
	called bool
	// mayBeVoid means that a Cancel began before any such step had.
	mayBeVoid bool
	// By limit: the call's own cost, and that of its requests. Those that
	// began before the first Settle had returned may have been prepaid.
	cost, earlyRequests, lateRequests map[string]int64
	settled                           map[string]bool
	// A cancelled task has no cost of its own, so its Settle corrects its latest request.
	// Requests run side by side, so that may be any of them. These are by limit too.
	largestRequest, requestSettledTo map[string]int64
}

func (r *round) newUse(l *Limiter, a *admit.Admission, needs []limit.Need) *use {
	u := &use{
		round: r, l: l, admission: a, declared: needs, hasSlot: costUnder(slots, needs) > 0,
		cost: map[string]int64{}, earlyRequests: map[string]int64{}, lateRequests: map[string]int64{}, settled: map[string]bool{},
		largestRequest: map[string]int64{}, requestSettledTo: map[string]int64{},
	}
	for _, need := range needs {
		u.cost[need.Limit] = need.Cost
	}
	return u
}

func (u *use) asDirectCall(d dice) {
	if d.oneIn(2) || u.start(d) {
		u.run(func() { u.takeSteps(u.tl.Context(), d, true) })
	}
}

func (u *use) asTask(d dice) {
	if d.oneIn(8) {
		u.admission.Cancel()
		u.admission.Cancel()
	} else if u.start(d) {
		u.run(func() {
			ctx := admit.NewContext(u.tl.Context(), u.admission)
			var goroutines sync.WaitGroup
			for i := range 1 + d.IntN(3) {
				own := d.fork()
				goroutines.Go(func() { u.takeSteps(ctx, own, i == 0) })
			}
			goroutines.Wait()
		})
	}
}

// start often comes after the tokens have expired.
func (u *use) start(d dice) bool {
	if d.oneIn(2) {
		d.nap(80 * ms)
	}
	refusal, err := u.admission.Start(u.tl.Context())
	if u.tolerate(err); refusal.Refused() || err != nil {
		u.admission.Cancel() // as a deferred Cancel would
		return false
	}
	u.count("start")
	return true
}

// run makes the call now, and afterwards adds up what it spent.
func (u *use) run(steps func()) {
	at := time.Since(u.tl.start)
	if u.inSlot = u.hasSlot; u.inSlot {
		u.note(u.enterSlot)
	}
	steps()
	u.note(u.leaveSlot)
	u.admission.Done()
	void := u.mayBeVoid && !u.admission.Admitted()
	u.note(func() {
		if cost := u.cost[pace]; cost > 0 && !void {
			u.paced = append(u.paced, &admission{at: at, cost: cost})
		}
		for _, name := range []string{quota, slots, extra} {
			own, prepaid := u.cost[name], costUnder(name, u.declared)
			if void {
				own, prepaid = 0, 0
			}
			u.spent[name] += own + max(0, u.earlyRequests[name]-prepaid) + u.lateRequests[name]
			if cost, settled := u.requestSettledTo[name]; settled {
				u.spent[name] -= max(0, u.largestRequest[name]-cost)
			}
		}
	})
}

func (r *round) enterSlot() {
	r.running++
	r.mostRunning = max(r.mostRunning, r.running)
}

func (u *use) leaveSlot() {
	if u.inSlot {
		u.inSlot = false
		u.running--
	}
}

// takeSteps goes on after Done and Cancel. Only one goroutine settles, so that the last word on the cost is known.
func (u *use) takeSteps(ctx context.Context, d dice, settles bool) {
	for range 1 + d.IntN(4) {
		if d.oneIn(2) {
			d.nap(15 * ms)
		}
		switch roll := d.IntN(20); {
		case roll < 8 && admit.FromContext(ctx) != nil:
			u.request(ctx, d)
		case roll < 12 && settles:
			u.settle(ctx, d)
		case roll < 14:
			u.admission.Made(ctx).Report(ctx, randomReply(d), follow.ReplyOptions{})
			u.noteCall("observe")
		case roll < 15:
			_, _ = u.admission.Made(ctx).Pushback(ctx, "", time.Duration(1+d.IntN(20))*ms) // it fails once cancelled
			u.noteCall("pushback")
		case roll < 18:
			u.note(func() { u.leaveSlot(); u.mayBeVoid = u.mayBeVoid || !u.called })
			u.admission.Cancel()
			u.count("cancel")
		default:
			u.note(u.leaveSlot)
			u.admission.Done()
			u.noteCall("done")
		}
	}
}

func (u *use) noteCall(step string) { u.note(func() { u.called = true; u.steps[step]++ }) }

func randomReply(d dice) *http.Response {
	if d.oneIn(6) {
		return &http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{"Retry-After-Ms": {"20"}}}
	}
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{
		"X-Ratelimit-Remaining": {strconv.Itoa(10 + d.IntN(100))}, "X-Ratelimit-Reset": {"1"},
	}}
}

func (u *use) settle(ctx context.Context, d dice) {
	name := u.declared[d.IntN(len(u.declared))].Limit
	// In a task a second Settle may correct the latest request, which this model cannot follow.
	if admit.FromContext(ctx) != nil && u.settled[name] {
		return
	}
	var cost int64
	switch name {
	case pace:
		return
	case quota: // a charge may pass a limit
		cost = d.Int64N(u.cost[name] + 1)
	default:
		cost = d.Int64N(8)
	}
	err := u.admission.Settle(ctx, name, cost)
	if u.admission.Admitted() {
		u.tolerate(err)
	} else if !errors.Is(err, ErrInvalidNeed) {
		u.note(func() { u.requestSettledTo[name] = cost })
	}
	u.note(func() {
		if u.settled[name] = true; err == nil || cost < u.cost[name] {
			u.cost[name] = cost
		}
	})
	u.noteCall("settle")
}

func (u *use) request(ctx context.Context, d dice) {
	names := []string{slots, quota, extra}
	// A prepaid request counts when its task started, so only other requests are judged by their own time.
	if costUnder(pace, u.declared) == 0 {
		names = append(names, pace)
	}
	needs := u.needs(d, names...)
	tally := map[string]map[string]int64{}
	u.note(func() {
		for _, need := range needs {
			if tally[need.Limit] = u.earlyRequests; u.settled[need.Limit] {
				tally[need.Limit] = u.lateRequests
			}
		}
	})
	a, _, err := u.l.core().AdmitRequest(ctx, needs, time.Now().Add(60*ms))
	if u.tolerate(err); !a.Admitted() {
		return
	}
	ownSlot := !u.hasSlot && costUnder(slots, needs) > 0
	u.note(func() {
		for _, need := range needs {
			tally[need.Limit][need.Limit] += need.Cost
			u.largestRequest[need.Limit] = max(u.largestRequest[need.Limit], need.Cost)
		}
		if cost := costUnder(pace, needs); cost > 0 {
			u.paced = append(u.paced, &admission{at: time.Since(u.tl.start), cost: cost})
		}
		if ownSlot {
			u.enterSlot()
		}
	})
	u.noteCall("request")
	d.nap(10 * ms)
	a.Made(ctx).Report(ctx, randomReply(d), follow.ReplyOptions{})
	if ownSlot {
		u.note(func() { u.running-- })
	}
	a.Done()
}
