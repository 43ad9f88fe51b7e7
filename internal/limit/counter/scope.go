package counter

import "net/url"

// Trouble can be wider than a key: it can be that of a whole limit, or of one task type under it. Such a scope
// is a [Key] with no bounds and no name, whose ledger has only what the API has said.

// newScope gives the ledger the hash tag of the empty key, so that its announcements are about that key.
func (lim *Limit) newScope(taskType string) *Key {
	e := lim.counter.env
	k := &Key{Limit: lim, TaskType: taskType, isScope: true, env: e, RedisKey: e.Space.Ledger(lim.Name, "") + ":all"}
	if taskType != "" {
		k.RedisKey += ":" + url.QueryEscape(taskType)
	}
	return k
}

// Scope gives the scope of a task type or, with none, the whole limit.
func (lim *Limit) Scope(taskType string) *Key {
	if taskType == "" {
		return lim.Whole
	}
	k, _ := lim.types.LoadOrCompute(taskType, func() (*Key, bool) { return lim.newScope(taskType), false })
	return k
}

// KnownScope is Scope for a type that has given trouble, and gives nil for any other.
func (lim *Limit) KnownScope(taskType string) *Key {
	k, _ := lim.types.Load(taskType)
	return k
}

// EachScope calls f for the whole limit, and for the types that have given trouble.
func (lim *Limit) EachScope(f func(*Key)) {
	f(lim.Whole)
	lim.types.Range(func(_ string, k *Key) bool {
		f(k)
		return true
	})
}

// IsScope tells a scope from a real key.
func (k *Key) IsScope() bool { return k.isScope }

// ActiveKeys counts the keys that this process has used lately.
func (lim *Limit) ActiveKeys() int { return lim.keys.Size() }
