package limit

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// A pool is some keys, its members, of which a call may have any one. A need asks for a pool by having the pool's name as
// its key, so that lanes, gates and lines of waiters treat it as one key. It has no ledger. Package admit picks the member.

// MaxMembers is the size of the largest pool.
const MaxMembers = 32

const poolOpens, memberSeparator, poolCloses = "any_of[", ",", "]"

// PoolName checks a pool's members, and gives its name, which is the same in whatever order they come.
func PoolName(members []string) (string, error) {
	if len(members) == 0 || len(members) > MaxMembers {
		return "", fmt.Errorf("a pool has 1 to %d members, and this one has %d", MaxMembers, len(members))
	}
	// The errors give places, since a key may be a secret.
	for i, member := range members {
		switch first := slices.Index(members, member); {
		case member == "":
			return "", fmt.Errorf("member %d of the pool is empty", i+1)
		case first < i:
			return "", fmt.Errorf("members %d and %d of the pool are the same", first+1, i+1)
		case strings.Contains(member, memberSeparator) || IsPool(member):
			return "", fmt.Errorf("member %d of the pool must be one name, with no comma", i+1)
		}
	}
	name := poolOpens + strings.Join(slices.Sorted(slices.Values(members)), memberSeparator) + poolCloses
	if len(name) > MaxKeyBytes {
		return "", fmt.Errorf("the names of the pool's members take %d bytes, and at most %d are allowed", len(name), MaxKeyBytes)
	}
	return name, nil
}

// IsPool tells whether a key is the name of a pool.
func IsPool(key string) bool {
	return strings.HasPrefix(key, poolOpens) && strings.HasSuffix(key, poolCloses)
}

// Members gives the keys that may serve a need for this key: a pool's members, or else the key itself.
func Members(key string) []string {
	if !IsPool(key) {
		return []string{key}
	}
	return strings.Split(key[len(poolOpens):len(key)-len(poolCloses)], memberSeparator)
}

// KeyOrPool gives the key of a need for which a user has named a key or a pool. A key
// may come from a payload, so it cannot pass for a pool and thereby choose the members.
func KeyOrPool(key string, anyOf []string) (name string, err error) {
	switch {
	case anyOf == nil && IsPool(key):
		err = errors.New("a key cannot have the form any_of[…], which names a pool")
	case anyOf == nil:
		return key, nil
	case key != "":
		err = errors.New("it has both a key and a pool, and the pool's member is the key")
	default:
		name, err = PoolName(anyOf)
	}
	if err != nil {
		return "", fmt.Errorf("%w: %w", ErrInvalidNeed, err)
	}
	return name, nil
}

// PoolOf gives the name of the pool that a call asks for, or "".
func PoolOf(needs []Need) string {
	for i := range needs {
		if IsPool(needs[i].Key) {
			return needs[i].Key
		}
	}
	return ""
}

// WithMember gives a copy of needs in which a member stands for their pool.
func WithMember(needs []Need, member string) []Need {
	needs = slices.Clone(needs)
	for i := range needs {
		if IsPool(needs[i].Key) {
			needs[i].Key, needs[i].IsMember = member, true
		}
	}
	return needs
}

// CheckOnePool refuses a call that asks for more than one.
func CheckOnePool(needs []Need) error {
	pool := PoolOf(needs)
	if pool != "" && slices.ContainsFunc(needs, func(n Need) bool { return IsPool(n.Key) && n.Key != pool }) {
		return fmt.Errorf("%w: the limits name different pools, and one member serves them all: give each the same members", ErrInvalidNeed)
	}
	return nil
}

// checkNoPool is for an operator's change, which only a member can take.
func checkNoPool(limit, key string) error {
	if IsPool(key) {
		return fmt.Errorf("%w: limit %q: a pool has no values or pause of its own, so name one of its members", ErrInvalidNeed, limit)
	}
	return nil
}

// poolPace is Pace for members that work side by side.
func (r *Registry) poolPace(needs []Need, pool string) time.Duration {
	var rate float64
	for _, member := range Members(pool) {
		rate += 1 / float64(r.Pace(WithMember(slices.DeleteFunc(slices.Clone(needs), func(n Need) bool { return n.Key != pool }), member)...))
	}
	return max(time.Duration(1/rate), r.Pace(slices.DeleteFunc(slices.Clone(needs), func(n Need) bool { return IsPool(n.Key) })...))
}

// checkPoolCosts gives an error only if no member could ever admit the call.
func (r *Registry) checkPoolCosts(needs []Need, pool string) (err error) {
	for _, member := range Members(pool) {
		if err = r.CheckCosts(WithMember(needs, member)); err == nil {
			break
		}
	}
	return err
}
