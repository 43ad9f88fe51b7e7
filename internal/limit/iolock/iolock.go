// Package iolock has a lock that may be held over a call to Redis or a sleep.
package iolock

import "sync"

// Mutex is like [sync.Mutex], but simulated time passes while a goroutine waits for it.
// A wait for a sync.Mutex stops the clock of a testing/synctest bubble, and so its holder never wakes.
// The zero value is unlocked.
type Mutex struct {
	mu    sync.Mutex
	held  bool
	freed sync.Cond
}

// Lock waits until the mutex is free, and takes it.
func (m *Mutex) Lock() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.freed.L == nil {
		m.freed.L = &m.mu
	}
	for m.held {
		m.freed.Wait()
	}
	m.held = true
}

// Unlock frees the mutex.
func (m *Mutex) Unlock() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.held = false
	m.freed.Signal()
}
