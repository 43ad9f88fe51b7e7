package limit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/sluice/sluice/internal/limit/ledger"
	"github.com/sluice/sluice/internal/limit/live"
)

// SetLive changes the live value of a scope, by a function from its old one, and gives the new one.
// An empty value removes it. SetLive refuses a change that workers would have to ignore.
func (r *Registry) SetLive(ctx context.Context, limit string, scope Scope, change func(old string) (string, error)) (value string, err error) {
	lim, err := r.Find(limit, scope.Key)
	if err != nil {
		return "", err
	}
	entry := live.Entry{Kind: live.Set, Limit: limit, Key: scope.Key}
	if scope.Tier != "" {
		entry.Kind, entry.Key = live.SetTier, scope.Tier
	}
	loadErr := r.LoadLive(ctx)
	entries := r.live.snapshot().Entries
	if value, err = change(entries[entry]); err == nil {
		err = lim.checkChange(entries, scope, value)
	}
	if err != nil {
		return "", fmt.Errorf("limit %q: %w", limit, err)
	}
	if loadErr != nil {
		return "", Unavailable(loadErr)
	}
	return value, r.put(ctx, entry, value)
}

// checkChange layers the values just as a worker will, with and without the change.
func (lim *Limit) checkChange(entries map[live.Entry]string, scope Scope, value string) error {
	values := lim.setValues(entries)
	if scope.Key != "" { // no other key's value rests on this one
		maps.DeleteFunc(values, func(other Scope, _ string) bool { return other.Key != "" })
	}
	_, misfitsBefore := lim.Declared().WithLive(values)
	if values[scope] = value; value == "" {
		delete(values, scope)
	}
	_, misfits := lim.Declared().WithLive(values)
	if err := misfits[scope]; err != nil {
		return err
	}
	inOrder := func(a, b Scope) int { return cmp.Or(cmp.Compare(a.Key, b.Key), cmp.Compare(a.Tier, b.Tier)) }
	for _, other := range slices.SortedFunc(maps.Keys(misfits), inOrder) {
		if misfitsBefore[other] == nil {
			return fmt.Errorf("the live value of %s would no longer fit, so reset that first: %w", other, misfits[other])
		}
	}
	return nil
}

// Pause admits nothing for a key, or for the whole limit if key is empty. With no length it lasts until Unpause.
func (r *Registry) Pause(ctx context.Context, limit, key string, length time.Duration) error {
	if _, err := r.Find(limit, key); err != nil {
		return err
	}
	if err := r.Refresh(ctx); err != nil {
		return err
	}
	if r.Observes(limit) {
		return fmt.Errorf("limit %q is in observe mode, so a pause would hold nothing: enforce it first", limit)
	}
	var ends int64
	if length > 0 {
		ends = r.env.Now().Add(length).UnixMicro()
	}
	if err := r.put(ctx, live.Entry{Kind: live.Pause, Limit: limit, Key: key}, strconv.FormatInt(ends, 10)); err != nil {
		return err
	}
	r.env.Metrics.Paused(ctx, limit, key, string(ReasonOperator))
	return nil
}

func (r *Registry) put(ctx context.Context, entry live.Entry, value string) error {
	if _, err := r.Find(entry.Limit, entry.Key); err != nil {
		return err
	}
	if err := checkNoPool(entry.Limit, entry.Key); err != nil {
		return err
	}
	if err := r.live.store.Put(ctx, entry, value); errors.Is(err, live.ErrFull) {
		return err
	} else if err != nil {
		return Unavailable(err)
	}
	return Unavailable(r.LoadLive(ctx))
}

// Unpause undoes Pause.
func (r *Registry) Unpause(ctx context.Context, limit, key string) error {
	return r.put(ctx, live.Entry{Kind: live.Pause, Limit: limit, Key: key}, "")
}

// OperatorPauses lists those in force, by the live changes last seen.
func (r *Registry) OperatorPauses() (pauses []ledger.PausedKey) {
	now := r.env.Now().UnixMicro()
	for _, name := range r.Names() {
		for key, ends := range r.RulesOf(name).pauses {
			if ends > now {
				pauses = append(pauses, ledger.PausedKey{Limit: name, Key: key, Ends: ends})
			}
		}
	}
	return pauses
}

// Outage is how a whole limit or a task type is held, as all processes are told it.
type Outage string

// The states.
const (
	NoOutage         Outage = ""
	OutageOpen       Outage = "open"
	OutageRecovering Outage = "recovering"
	OutageSlowed     Outage = "slowed"
)

// OutageOf gives the state last seen, of a task type or, with none, of the whole limit.
func (r *Registry) OutageOf(limit, taskType string) Outage {
	return Outage(r.live.snapshot().Entries[live.Entry{Kind: live.Outage, Limit: limit, Key: taskType}])
}

// PutOutage tells every process of a new state, which wakes the limit's gates.
func (r *Registry) PutOutage(ctx context.Context, limit, taskType string, state Outage) error {
	return r.put(ctx, live.Entry{Kind: live.Outage, Limit: limit, Key: taskType}, string(state))
}
