package counter

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/internal/limit"
)

// maxPools bounds the memory of a process whose direct callers make pools up freely.
const maxPools = 4096

// troubledRest is for how many turns of its pool a member in trouble is asked last.
const troubledRest = 16

// Pool is what this process knows of a pool: whose turn it is, and the limits at which calls may wait for it.
type Pool struct {
	Name    string
	Members []string

	mu     sync.Mutex
	limits []string // replaced, never changed in place
	// hasGate means that tasks may be parked for it, so it must not be forgotten.
	hasGate bool
	// turns counts the times that a member has served calls, and lastTurn has each one's latest.
	turns    int64
	lastTurn map[string]int64
}

// pools lets a change to a member reach those who wait for its pool.
type pools struct {
	inUse    atomic.Bool
	mu       sync.RWMutex
	byName   map[string]*Pool
	byMember map[string][]*Pool
}

// Pool gives the pool that some needs ask for. From now on, a change to any member is also one to the pool.
func (c *Counter) Pool(needs []limit.Need, hasGate bool) *Pool {
	p := c.pools.named(limit.PoolOf(needs))
	p.mu.Lock()
	defer p.mu.Unlock()
	p.hasGate = p.hasGate || hasGate
	for _, need := range needs {
		if need.Key == p.Name && !slices.Contains(p.limits, need.Limit) {
			p.limits = append(slices.Clip(p.limits), need.Limit)
		}
	}
	return p
}

func (ps *pools) named(name string) *Pool {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if p := ps.byName[name]; p != nil {
		return p
	}
	if ps.byName == nil || len(ps.byName) >= maxPools {
		known := ps.byName
		ps.byName, ps.byMember = map[string]*Pool{}, map[string][]*Pool{}
		for _, p := range known {
			if _, hasGate := p.users(); hasGate {
				ps.add(p)
			}
		}
	}
	p := &Pool{Name: name, Members: limit.Members(name), lastTurn: map[string]int64{}}
	ps.add(p)
	ps.inUse.Store(true)
	return p
}

func (ps *pools) add(p *Pool) {
	ps.byName[p.Name] = p
	for _, member := range p.Members {
		ps.byMember[member] = append(ps.byMember[member], p)
	}
}

func (p *Pool) users() (limits []string, hasGate bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.limits, p.hasGate
}

// touchedBy names the pools that a change bears on. Each is named under all its limits, since a call waits at only one of them.
func (ps *pools) touchedBy(change limit.Change) (names []limit.KeyName) {
	if !ps.inUse.Load() {
		return nil
	}
	ps.mu.RLock()
	defer ps.mu.RUnlock()
	touched := ps.byMember[change.Key]
	if change.AllKeys {
		touched = slices.Collect(maps.Values(ps.byName))
	}
	for _, p := range touched {
		if limits, _ := p.users(); slices.Contains(limits, change.Limit) {
			for _, name := range limits {
				names = append(names, limit.KeyName{Limit: name, Key: p.Name})
			}
		}
	}
	return names
}

// wakePools tells the callers who wait for a pool that one of its members may have room.
func (k *Key) wakePools() {
	c := k.Limit.counter
	for _, name := range c.pools.touchedBy(limit.Change{Limit: k.Limit.Name, Key: k.Name}) {
		if pool := c.Cached(name); pool != nil {
			pool.ForgetRefusal()
		}
	}
}

func (k *Key) isMember() bool {
	return k.Limit.counter.pools.touchedBy(limit.Change{Limit: k.Limit.Name, Key: k.Name}) != nil
}

// InTurn gives the members, first the one that has served least lately. One in trouble
// seldom comes first, so that few calls fail while others have room, and yet it can come back.
func (p *Pool) InTurn(inTrouble func(member string) bool) []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	turn := maps.Clone(p.lastTurn)
	for _, member := range p.Members {
		if inTrouble(member) {
			turn[member] += troubledRest
		}
	}
	return slices.SortedStableFunc(slices.Values(p.Members), func(a, b string) int { return cmp.Compare(turn[a], turn[b]) })
}

// Served notes that a member has had its turn.
func (p *Pool) Served(member string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.turns++
	p.lastTurn[member] = p.turns
}
