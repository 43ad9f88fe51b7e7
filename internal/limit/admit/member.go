package admit

import (
	"context"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/limit"
)

// This file has what follows from a call's member: who is told of it, and that a task's requests keep to it.

// Member gives the member of its pool that the call was admitted at, or "". a may be nil.
func (a *Admission) Member() string {
	if a == nil {
		return ""
	}
	return a.member
}

type memberKey struct{}

// WithMember gives the context of a request that was admitted at a member.
func WithMember(ctx context.Context, member string) context.Context {
	return context.WithValue(ctx, memberKey{}, member)
}

// MemberOf gives the member of the request or the task that ctx belongs to, or "".
func MemberOf(ctx context.Context) string {
	if member, found := ctx.Value(memberKey{}).(string); found {
		return member
	}
	return FromContext(ctx).Member()
}

// keepToMember gives a call that a task makes the task's member, if the call's pool has it. It needs the lock.
func (a *Admission) keepToMember(needs []limit.Need) []limit.Need {
	pool := limit.PoolOf(needs)
	if pool == "" || !slices.Contains(limit.Members(pool), a.member) || limit.CheckOnePool(needs) != nil {
		return needs
	}
	if pool == a.pool {
		for _, need := range needs {
			if need.Key == pool && !slices.Contains(a.pooled, need.Limit) {
				a.pooled = append(slices.Clip(a.pooled), need.Limit)
			}
		}
	}
	return limit.WithMember(needs, a.member)
}

// standsForPool tells whether a key is the call's member, under a limit where it asked for the pool. It needs the lock.
func (a *Admission) standsForPool(name limit.KeyName) bool {
	return a.pool != "" && name.Key == a.member && slices.Contains(a.pooled, name.Limit)
}

// AtPool turns the member's refusal of a task into the pool's, and tells whether it did. Another member may have room at once.
func (a *Admission) AtPool(refusal limit.Refusal) (limit.Refusal, bool) {
	a.lock()
	defer a.unlock()
	return a.atPool(refusal)
}

func (a *Admission) atPool(refusal limit.Refusal) (limit.Refusal, bool) {
	if !refusal.Refused() || !a.standsForPool(refusal.KeyName()) {
		return refusal, false
	}
	refusal.Key, refusal.RetryAfter, refusal.Early, refusal.LighterFits = a.pool, time.Microsecond, 0, false
	return refusal, true
}
