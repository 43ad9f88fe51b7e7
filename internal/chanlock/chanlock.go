// Package chanlock has a lock that may be held over I/O or a sleep.
//
// A goroutine that waits for a [sync.Mutex] keeps the clock of [testing/synctest] from
// advancing, so a holder that needs time to pass would never let go.
package chanlock

// Lock is made by [New].
type Lock struct{ held chan struct{} }

// New gives a lock that is free.
func New() Lock { return Lock{held: make(chan struct{}, 1)} }

// Lock waits until the lock is free, and takes it.
func (l Lock) Lock() { l.held <- struct{}{} }

// Unlock frees the lock.
func (l Lock) Unlock() { <-l.held }
