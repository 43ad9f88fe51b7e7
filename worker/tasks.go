package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/stored"
	"github.com/sluice/sluice/internal/rules"
)

// A TaskFilter chooses tasks. A task must fit each field that is set.
type TaskFilter struct {
	// State is "failed" (no retries are left), "unknown" (an HTTP task's call may have been carried out), "expired" (it did not start in time),
	// "retrying" (another attempt is due later) or "waiting" (for a limit or a slot). The default is "failed", or with IDs any state.
	State string
	Type  string
	// Queue tells apart tasks that have one ID. The default is every queue.
	Queue string
	// Limit and Key are among those that a task waits for, or that its rules give. A pool's tasks have the
	// key any_of[a,b]. A member's name finds them too, but does not drop them, since another member can run them.
	Limit, Key string
	// IDs name tasks. For any that is missing or does not fit, an error follows the work on the rest.
	IDs []string
	// All lets [Inspector.RetryTasks] and [Inspector.DropTasks] act with no other field set.
	All bool
	// OnUnknown, if set, is called for each unknown task that is left out only because the state is "failed".
	OnUnknown func()
}

// Tasks lists the tasks that fit the filter, queue by queue. Failed tasks include those of batches
// that asynq's archive has dropped. It keeps the IDs of one queue's tasks in memory. An error is the last item.
//
// With Limit or Key, it reads only those parked tasks whose lanes can fit. Other tasks are all read, and their rules applied.
func (in *Inspector) Tasks(ctx context.Context, filter TaskFilter) iter.Seq2[ListedTask, error] {
	return func(yield func(ListedTask, error) bool) {
		stopped := errors.New("stopped")
		err := in.eachPage(ctx, filter, func(page []stored.Task) error {
			for _, t := range page {
				if !yield(in.listed(t), nil) {
					return stopped
				}
			}
			return nil
		})
		if err != nil && !errors.Is(err, stopped) {
			yield(ListedTask{}, err)
		}
	}
}

func (in *Inspector) listed(t stored.Task) ListedTask {
	m := t.Message
	return ListedTask{
		ID: t.ID, Type: m.Type, Queue: t.Queue.Name, State: string(t.State), Limits: in.limitsOf(t), Payload: m.Payload,
		LastError: m.ErrorMsg, LastFailed: m.LastFailed, NextRetry: t.NextRetry, Retried: m.Retried, MaxRetry: m.MaxRetry,
	}
}

// eachPage visits the tasks that fit the filter. A page is never empty, and is of one queue.
func (in *Inspector) eachPage(ctx context.Context, filter TaskFilter, visit func([]stored.Task) error) error {
	state := stored.State(filter.State)
	if !slices.Contains([]stored.State{"", stored.Failed, stored.Unknown, stored.Expired, stored.Retrying, stored.Waiting}, state) {
		return fmt.Errorf("the state is %.40q; it must be failed, unknown, expired, retrying or waiting", state)
	}
	names, err := queue.RegisteredQueues(ctx, in.rdb)
	if err != nil {
		return err
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !allows(filter.Queue, name) })
	slices.Sort(names)
	ids, unseen := withoutRepeats(filter.IDs)
	if len(ids) == 0 {
		filter.State = cmp.Or(filter.State, string(stored.Failed))
	}
	leftOut := undecided{}
	query := stored.Query{IDs: ids, State: stored.State(filter.State), Fits: func(t stored.Task) bool { return in.fits(t, filter, leftOut) }}
	if filter.asksForLimit() {
		query.MayHold = filter.mayBeIn
	}
	for _, name := range names {
		q := queue.New(in.rdb, admit.Of(in.cfg.Limiter).Space(), name)
		for page, err := range stored.Find(ctx, q, query) {
			for _, t := range page {
				delete(unseen, t.ID)
			}
			if err == nil {
				err = visit(page)
			}
			if err != nil {
				return err
			}
		}
	}
	if len(leftOut) > 0 {
		return leftOut.err(filter.Key)
	} else if len(unseen) == 0 {
		return nil
	}
	err = asynq.ErrTaskNotFound
	if filter.narrows() {
		err = fmt.Errorf("%w among those that fit the filter", err)
	}
	first := ids[slices.IndexFunc(ids, func(id string) bool { return unseen[id] })]
	return fmt.Errorf("%s: %w", firstOf(first, len(unseen)), err)
}

func withoutRepeats(ids []string) (inOrder []string, set map[string]bool) {
	set = map[string]bool{}
	for _, id := range ids {
		if !set[id] {
			inOrder, set[id] = append(inOrder, id), true
		}
	}
	return inOrder, set
}

// firstOf names some tasks by the first of them.
func firstOf(id string, count int) string {
	if count == 1 {
		return fmt.Sprintf("task %.300q", id)
	}
	return fmt.Sprintf("task %.300q and %d more", id, count-1)
}

func (f TaskFilter) narrows() bool { return cmp.Or(f.State, f.Type, f.Queue, f.Limit, f.Key) != "" }

func (f TaskFilter) asksForLimit() bool { return f.Limit != "" || f.Key != "" }

func allows(wanted, value string) bool { return wanted == "" || wanted == value }

func (f TaskFilter) allowsLimit(l TaskLimit) bool {
	return allows(f.Limit, l.Limit) && (allows(f.Key, l.Key) || slices.Contains(limit.Members(l.Key), f.Key))
}

// mayBeIn tells whether a lane's tasks can fit. If the lane names no limit, only their rules can tell.
func (f TaskFilter) mayBeIn(lane queue.Lane) bool {
	limits := limitsOfLane(lane)
	return len(limits) == 0 || slices.ContainsFunc(limits, f.allowsLimit)
}

func (in *Inspector) fits(t stored.Task, f TaskFilter, leftOut undecided) bool {
	tellOfUnknown := f.OnUnknown != nil && f.State == string(stored.Failed) && t.State == stored.Unknown
	if !allows(f.Type, t.Message.Type) || !allows(f.State, string(t.State)) && !tellOfUnknown {
		return false
	}
	if f.asksForLimit() {
		limits := in.limitsOf(t)
		if !slices.ContainsFunc(limits, f.allowsLimit) {
			if !tellOfUnknown && slices.ContainsFunc(limits, f.mayAllowLimit) {
				leftOut[t.Ref] = true
			}
			return false
		}
	}
	if tellOfUnknown {
		f.OnUnknown()
	}
	return !tellOfUnknown
}

func limitsOfLane(lane queue.Lane) []TaskLimit {
	limits, gates := []TaskLimit{}, lane.Gates()
	if awaited, awaits := lane.Awaited(); awaits {
		gates = append(gates, awaited)
	}
	for _, gate := range gates {
		if gate.Kind == queue.ForLimit {
			limits = append(limits, TaskLimit{Limit: gate.Limit, Key: gate.Key})
		}
	}
	return limits
}

// limitsOf goes by a parked task's lane, as status does, and otherwise by the task's rules.
func (in *Inspector) limitsOf(t stored.Task) []TaskLimit {
	limits := limitsOfLane(t.Lane)
	if len(limits) > 0 {
		return limits
	}
	needs, onlyWorkersKnow := in.needsOfStored(t)
	if onlyWorkersKnow {
		return in.limitsWithoutRules(t)
	}
	for _, need := range needs {
		limits = append(limits, TaskLimit{Limit: need.Limit, Key: need.Key})
	}
	return limits
}

// needsOfStored gives none if a rule fails or panics, which may well be why the task failed.
func (in *Inspector) needsOfStored(t stored.Task) (needs []limit.Need, onlyWorkersKnow bool) {
	defer func() { _ = recover() }()
	needs, err := in.cfg.needsOf(t.Message.Task(), guessPattern)
	return needs, errors.Is(err, rules.ErrElsewhere)
}
