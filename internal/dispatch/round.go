package dispatch

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/lanes"
)

// baseClaimLife, plus a few round trips, is how long the others wait for a worker that died with a claim.
const baseClaimLife, claimEndSpread = time.Second, 50 * time.Millisecond

// claimEndFrom is partly random, since a claim's end tells it from others, and workers that wake for one gate claim at the same moment.
func claimEndFrom(now int64, trip time.Duration) int64 {
	return now + (baseClaimLife + 8*trip + rand.N(claimEndSpread)).Microseconds()
}

// longestStartLag bounds how much longer tokens are made to last for a worker that is slow to start its tasks.
const longestStartLag = 50 * time.Millisecond

// run makes the calls of one round.
func (d *Dispatcher) run(r *round) {
	defer d.update(func(p *planner, now time.Time) { p.ended(r, now) })
	store := d.store(r)
	request, trip := r.request, store.RoundTrip()
	request.Now, request.WithNewest = d.now(), d.setup.Load().Rules.Tiered
	r.sharedStart, r.localStart = request.Now, time.Now()
	// If the claim looked less far ahead than the planner did it would find nothing, and another queue would take this one's turn.
	request.Horizon = request.Now + (max(trip, r.earlyBy) + 2*togetherWithin).Microseconds()
	request.ClaimEnd = claimEndFrom(request.Now, trip)
	claim, err := d.claim(r, request)
	if err != nil {
		if d.stopping.Err() == nil {
			d.warnOfQueue("cannot reach a queue; its tasks are held", err)
		}
		d.update(func(p *planner, now time.Time) { p.claimFailed(r, now) })
		return
	}
	d.update(func(p *planner, now time.Time) {
		d.givePlaces(r, claim.Pending)
		p.claimed(r, claim, d.localView(store, claim.View, now), now)
	})

	var groups []*group
	for _, gate := range claim.Gates {
		groups = append(groups, groupAtGate(gate, d.examinerAt(gate)))
	}
	if len(claim.Pending) == 0 {
		d.admitAndCommit(r, groups, nil)
		return
	}
	var gates sync.WaitGroup
	defer gates.Wait()
	if groups != nil {
		gates.Go(func() { d.admitAndCommit(r, groups, nil) })
	}
	d.runPending(r, claim)
}

func (d *Dispatcher) store(r *round) Store { return d.cfg.Queues[r.queue.name].Store }

// localView puts a view's times on this process's clock.
func (d *Dispatcher) localView(store Store, v lanes.View, now time.Time) view {
	return view{
		View: v, roundTrip: store.RoundTrip(), knownTypes: d.knownAmong(v.TypeGates), slotGates: d.slotGatesAmong(v.TypeGates),
		firstDue: d.localTime(v.FirstDue, now), secondDue: d.localTime(v.SecondDue, now), urgentDue: d.localTime(v.UrgentDue, now),
		searchDue: d.localTime(v.SearchDue, now),
	}
}

func (d *Dispatcher) localTime(shared int64, now time.Time) time.Time {
	if shared == 0 {
		return time.Time{}
	}
	return now.Add(time.Duration(shared-d.now()) * time.Microsecond)
}

// givePlaces gives new tasks rising places, which they keep if they have to wait. It needs d.mu.
func (d *Dispatcher) givePlaces(r *round, tasks []lanes.Task) {
	if len(tasks) == 0 {
		return
	}
	earlier := d.planner.placesInLateRounds(r.queue)
	for i := range tasks {
		if tasks[i].Place = cmp.Or(tasks[i].Place, earlier[tasks[i].ID]); tasks[i].Place == 0 {
			d.lastPlace = max(d.lastPlace+1, d.now())
			tasks[i].Place = d.lastPlace
		}
	}
	r.pending = tasks
}

// runPending parks the pending tasks that have others to wait behind, and then decides on the rest.
func (d *Dispatcher) runPending(r *round, claim lanes.Claim) {
	tasks := make([]*candidate, len(claim.Pending))
	for i, task := range claim.Pending {
		tasks[i] = d.examine(task)
	}
	if !claim.View.FirstGate.IsZero() {
		tasks = d.parkBehindOthers(r, tasks, claim.View)
	}
	quota := min(claim.PendingQuota, len(tasks))
	r.awaitSlots()
	d.update(func(p *planner, now time.Time) {
		r.queue.leaveForSearch(tasks, now)
		r.queue.noteParked(len(claim.Pending)-len(tasks), len(claim.Pending))
		if quota < claim.PendingQuota || r.slotsFreed != nil {
			quota = p.confirm(r, claim.PendingQuota, quota, now)
		}
	})
	groups := groupPending(tasks, quota)
	d.keepOrder(r, groups)
	// The next round may go ahead as soon as all have passed. After a refusal it must first see the parked tasks.
	decided := sync.OnceFunc(func() {
		d.update(func(p *planner, _ time.Time) {
			notePassed(groups)
			p.pendingDecided(r)
		})
	})
	d.admitAndCommit(r, groups, decided)
	decided()
}

func (d *Dispatcher) mayWait(c *candidate) bool {
	return c.limited() && !d.cfg.Limiter.ObservesAll(c.needs)
}

// parkBehindOthers gives the tasks that are still pending.
func (d *Dispatcher) parkBehindOthers(r *round, tasks []*candidate, v lanes.View) []*candidate {
	dec := d.newDecision(0)
	// Even a task that no limit holds may have others ahead of it then.
	someWaitForSlots := v.FirstGate.Kind == queue.ForNoLimit ||
		slices.ContainsFunc(v.TypeGates, func(gate queue.Gate) bool { return gate.Kind == queue.ForSlot })
	for _, c := range tasks {
		// A task that can never fit must fail now, not at the end of a long wait.
		if d.mayWait(c) && d.cfg.Limiter.Check(c.needs) == nil || someWaitForSlots && c.fate == runs && !d.mayWait(c) {
			dec.move(c, lanes.Move{Action: lanes.ParkBehind, Parking: lanes.Parking{Lane: c.lane(), Pace: d.cfg.Limiter.Pace(c.needs...)}})
		} else if c.fate == awaitsType {
			dec.parkUnknown(c)
		} else if c.fate == awaitsHours {
			dec.parkUntilOpen(c)
		}
	}
	if len(dec.tasks) == 0 {
		return tasks
	}
	gone := map[*candidate]bool{}
	for i, result := range d.commit(r, dec, 0, time.Now()) {
		gone[dec.tasks[i]] = result.Outcome != lanes.Clear
	}
	if d.setup.Load().Rules.Tiered {
		d.wakeForNewTiers(slices.DeleteFunc(dec.tasks, func(c *candidate) bool { return !gone[c] }))
	}
	return slices.DeleteFunc(tasks, func(c *candidate) bool { return gone[c] })
}

// admitAndCommit asks the limiter about all groups at once. Those that are answered
// together share a commit. If every task passes, allPassed is called before the last commit.
func (d *Dispatcher) admitAndCommit(r *round, groups []*group, allPassed func()) {
	askedAt, trip := time.Now(), d.store(r).RoundTrip()
	d.seatTasks(r, groups)
	answered := make(chan *group, len(groups))
	for _, g := range groups {
		if len(groups) == 1 {
			answered <- d.admit(r, g, trip)
		} else {
			go func() { answered <- d.admit(r, g, trip) }()
		}
	}
	var commits sync.WaitGroup
	defer commits.Wait()
	for left := len(groups); left > 0; {
		// Tokens are short-lived, so those in hand wait only a moment for the rest.
		together := gather(answered, left, time.Millisecond+trip/4)
		left -= len(together)
		if slices.ContainsFunc(together, func(g *group) bool { return g.leftSome || g.anyRefused() }) {
			allPassed = nil
		}
		if left > 0 {
			commits.Go(func() { d.commitGroups(r, together, askedAt) })
			continue
		}
		if allPassed != nil {
			allPassed()
		}
		d.commitGroups(r, together, askedAt)
	}
}

func (g *group) anyRefused() bool { return slices.ContainsFunc(g.tasks, (*candidate).refused) }

// gather waits for one group, and then up to a moment for the others.
func gather(answered <-chan *group, most int, moment time.Duration) []*group {
	groups := []*group{<-answered}
	if most == 1 {
		return groups
	}
	timeout := time.NewTimer(moment)
	defer timeout.Stop()
	for len(groups) < most {
		select {
		case g := <-answered:
			groups = append(groups, g)
		case <-timeout.C:
			return groups
		}
	}
	return groups
}

// admit gets a verdict for each of the group's limited tasks.
func (d *Dispatcher) admit(r *round, g *group, trip time.Duration) *group {
	// At a side gate a heavy lane is a party of its own, so room is saved for it while the light ones go on.
	batch := admit.Batch{Party: d.party, Weight: g.weight, OtherLanesWait: g.hasOtherLanes}
	if g.gate.Kind != queue.ForSlot {
		batch.Party += g.gate.SideSuffix()
	}
	// On a busy worker tokens would expire before their tasks start, and each exchange would make it busier.
	lag := time.Duration(d.startLag.Load())
	if g.open { // with room to spare, tokens that last too long cost nothing
		lag = min(2*lag, longestStartLag)
	}
	if !g.open || g.gate.IsUrgent() { // the limiter keeps room for urgent tasks behind these only at the key that is named
		batch.Tight.Limit, batch.Tight.Key = g.gate.Split()
	}
	batch.StartDelay = max(trip, lag)
	batch.Tasks = make([]admit.TaskNeeds, 0, len(g.tasks))
	var asked []*candidate
	for _, c := range g.tasks {
		if c.limited() && !c.refused() {
			task := c.taskNeeds()
			task.MoreBehind = slices.Contains(g.beforeMore, c)
			asked, batch.Tasks = append(asked, c), append(batch.Tasks, task)
		}
	}
	if asked == nil {
		return g
	}
	if !slices.ContainsFunc(asked, func(c *candidate) bool { return !limit.AnyUrgent(c.needs) }) {
		// Only one gate of one queue keeps its own order. The limiter keeps it between those.
		batch.Party = urgentParty(r.queue.name, g.gate, asked[0])
		batch.Urgent, batch.MoreWait = true, g.hasMore
	}
	verdicts := d.ask(g, batch, trip)
	// Gates are claimed a little early. If this one was too early, wait for its room.
	if first := verdicts[0].Refusal; !g.gate.IsZero() && first.Reason == limit.ReasonRate && first.RetryAfter <= trip+3*togetherWithin &&
		!slices.ContainsFunc(verdicts, func(v admit.Verdict) bool { return v.Admission != nil }) && sleep(d.stopping, first.RetryAfter) {
		verdicts = d.ask(g, batch, trip)
	}
	var outageRetry time.Duration
	for i, c := range asked {
		switch c.noteVerdict(verdicts[i]); {
		case c.verdict.Refusal.Reason == limit.ReasonUnavailable:
			if outageRetry == 0 {
				outageRetry = d.noteOutage(c.verdict)
			}
			c.verdict.Refusal.RetryAfter = outageRetry
		case c.verdict.Err != nil:
			c.end(c.verdict.Err)
			g.ending = append(g.ending, c)
		}
	}
	g.tasks = slices.DeleteFunc(g.tasks, func(c *candidate) bool { return c.fate == ends })
	if g.lostSeats {
		d.seatTasks(r, []*group{g})
	}
	d.probeIfDue(r, g, batch, trip+3*togetherWithin)
	return g
}

// ask gets the limiter's verdicts. Tasks hold no seat and no slot while they wait for a Redis that is slow.
func (d *Dispatcher) ask(g *group, batch admit.Batch, trip time.Duration) []admit.Verdict {
	askedAt, unseated := time.Now(), make(chan struct{})
	lapse := time.AfterFunc(patienceAt(trip), func() {
		d.update(func(p *planner, _ time.Time) { p.shares.unseat(g.tasks, nil) })
		close(unseated)
	})
	verdicts := d.cfg.Limiter.AdmitBatch(d.stopping, batch)
	if lapse.Stop() {
		return verdicts
	}
	<-unseated
	g.lostSeats = true
	if !slices.ContainsFunc(verdicts, func(v admit.Verdict) bool { return v.Admission.HasExpired() }) {
		return verdicts
	}
	// An exchange would take as long again, in a slot.
	for _, v := range verdicts {
		if v.Admission != nil {
			v.Admission.Cancel()
		}
	}
	batch.StartDelay += time.Since(askedAt)
	return d.cfg.Limiter.AdmitBatch(d.stopping, batch)
}

// noteOutage gives the wait before a key that could not be asked is tried again.
// Such tries are spread out, so that however many keys are away, the others get their turns.
func (d *Dispatcher) noteOutage(v admit.Verdict) time.Duration {
	const between, longest = time.Millisecond, 30 * time.Second
	if d.stopping.Err() != nil { // the call was only cut short
		return time.Microsecond
	}
	d.warnOfLimiter(v.Refusal.Limit, v.Err)
	d.mu.Lock()
	defer d.mu.Unlock()
	wait := min(max(v.Refusal.RetryAfter, time.Until(d.outageRetryAt)+between), longest)
	d.outageRetryAt = time.Now().Add(wait)
	return wait
}

func (d *Dispatcher) newDecision(slots int) *decision {
	attempt := d.name + strconv.FormatInt(d.attempts.Add(1), 36)
	return &decision{commit: lanes.Commit{Attempt: attempt}, slotsLeft: slots, now: d.now(), pace: d.cfg.Limiter.Pace}
}

func (d *Dispatcher) commitGroups(r *round, groups []*group, askedAt time.Time) {
	var had, wanted, confirmed int
	for _, g := range groups {
		had += g.slots
		for _, c := range g.tasks {
			if !c.refused() && d.stopping.Err() == nil {
				wanted++
			}
		}
	}
	d.update(func(p *planner, now time.Time) { confirmed = p.confirmForCommit(r, had, wanted, now) })
	dec := d.newDecision(confirmed)
	// If the shared clock has stepped during the round, a refusal may be from before that, and its wait must not count from after it.
	dec.now = min(dec.now, r.sharedStart+(time.Since(r.localStart)+limit.ShortestStep).Microseconds())
	dec.stopping, dec.roundTrip = d.stopping.Err() != nil, d.store(r).RoundTrip()
	takers := make([]*candidate, len(groups))
	for i, g := range groups {
		dec.add(g)
		d.sendHome(dec, g)
		dec.leftSome = dec.leftSome || g.leftSome
		takers[i] = g.lastSlotTaker() // once the tasks have started, their handlers may change them
	}
	d.commit(r, dec, confirmed, askedAt)
	d.releaseHeads(groups)
	for i, g := range groups {
		if c := takers[i]; c != nil {
			d.update(func(_ *planner, now time.Time) { d.peekAfter(c, r.queue, g.gate, now) })
		}
	}
}

// commit carries out a decision, and hands the started tasks on. askedAt is when the limiter was asked.
func (d *Dispatcher) commit(r *round, dec *decision, confirmed int, askedAt time.Time) []lanes.Result {
	results, after := d.send(r, dec)
	d.followUp(r, dec, results, after, confirmed, askedAt)
	return results
}

func (d *Dispatcher) send(r *round, dec *decision) (results []lanes.Result, after lanes.View) {
	d.mu.Lock()
	d.planner.committing(r)
	d.mu.Unlock()
	// A commit that fails may still have started tasks, and only sending it again can tell.
	err := d.Retry(context.Background(), func() (err error) {
		results, after, err = d.store(r).Commit(d.gone, d.now(), dec.commit)
		return err
	})
	if err != nil {
		results = make([]lanes.Result, len(dec.tasks))
	}
	return results, after
}

// followUp does in this process what the results of a commit call for.
func (d *Dispatcher) followUp(r *round, dec *decision, results []lanes.Result, after lanes.View, confirmed int, askedAt time.Time) {
	var started, slotless, unwanted []*Pickup
	for i, c := range dec.tasks {
		switch result := results[i]; {
		case result.Outcome == lanes.Started && (c.refused() || c.verdict.Err != nil || d.isTooLate(c)): // pass.go starts a task before its verdict
			slotless = append(slotless, d.newPickup(r.queue, dec.commit.Attempt, queue.Gate{}, c))
		case result.Outcome == lanes.Started && result.Message == c.Message:
			started = append(started, d.newPickup(r.queue, dec.commit.Attempt, dec.commit.Moves[i].Gate, c))
		case result.Outcome == lanes.Started: // it was edited since the claim, so its needs may be others
			unwanted = append(unwanted, d.newPickup(r.queue, dec.commit.Attempt, queue.Gate{}, c))
		case result.Outcome == lanes.NoRoom:
			d.warnOfMemory(r.queue.name)
		case result.Outcome == lanes.Parked && c.fate == awaitsHours:
			d.countDeferral(r.queue.name, result.Gate, ReasonHours)
		case result.Outcome == lanes.Parked && c.fate == awaitsRule:
			d.countDeferral(r.queue.name, result.Gate, ReasonRule)
		case result.Outcome == lanes.Parked && c.fate == awaitsType:
			d.noteUnknown(r.queue.name, c)
		case result.Outcome == lanes.Parked && c.from.IsZero():
			d.countDeferral(r.queue.name, result.Gate, c.verdict.Refusal.Reason)
		}
	}
	d.update(func(p *planner, now time.Time) {
		r.discount += dec.discount
		running := p.committed(r, dec.commit, d.localView(d.store(r), after, now), confirmed, len(started), now)
		if d.stopping.Err() != nil {
			running = 0
		}
		p.shares.unseat(dec.tasks, started[:running])
		d.handOver(started[:running])
		slotless = append(slotless, started[running:]...)
		if dec.leftSome && running == 0 && now.Sub(p.shares.lastEndAt) > shortestPoll { // the next claim would find the same
			r.queue.restUntil = now.Add(shortestPoll)
		}
		for gate, due := range dec.refusals {
			p.gateSleeps(r.queue, gate, d.localTime(due, now), now)
			d.wakeIfChanged(gate, askedAt, now)
		}
		for gate, due := range dec.kept {
			d.comeBack(r.queue, gate, d.localTime(due, now).Sub(now))
		}
	})
	for i, c := range dec.tasks {
		if c.verdict.Admission != nil && results[i].Outcome != lanes.Started {
			c.verdict.Admission.Cancel()
		}
	}
	d.reportEnded(r.queue.name, dec.tasks, results)
	d.sendBack(slotless, askedAt)
	d.putBack(unwanted)
	d.awaitMemory(r, dec, results)
}

// isTooLate tells whether a task will have expired, or its hours have closed, by the time that its tokens open.
func (d *Dispatcher) isTooLate(c *candidate) bool {
	return c.startBy != queue.Never && d.now()+max(time.Until(c.opensAt), 0).Microseconds() >= c.startBy
}

// reasonLine is why a task waits that was never refused: others are ahead of it.
const reasonLine limit.Reason = "line"

// countDeferral reports a parked task. With no reason, it waits only because others do.
func (d *Dispatcher) countDeferral(queueName string, gate queue.Gate, reason limit.Reason) {
	if reason == "" {
		reason = reasonLine
	}
	name, _ := gate.Split()
	if slices.Contains([]queue.GateKind{queue.ForSlot, queue.ForNoLimit, queue.ForHours}, gate.Kind) {
		name = ""
	}
	d.cfg.Deferred(context.Background(), queueName, name, string(reason))
}
