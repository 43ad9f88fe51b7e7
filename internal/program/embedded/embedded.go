// Package embedded runs an in-memory store that speaks Redis's protocol, for
// use where no Redis is configured. Nothing in it outlives the process, and
// nothing outside the process can reach it: it has no port or socket.
//
// The store is miniredis, with shortcuts past what is slow in it: [scripts] reuses
// one Lua state, [quickStrings] reads each Lua pattern once, [ranks] keeps large
// sorted sets in order, and [keyspace] ages only the keys that expire.
package embedded

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// agingInterval is how early or late a key may expire. Aging visits every key
// with a TTL, so it is too slow to do before each command.
const agingInterval = 100 * time.Millisecond

// Store is a running embedded store. Unlike bare miniredis, its keys expire in
// real time. It is safe for concurrent use.
type Store struct {
	redis   *miniredis.Miniredis
	caller  *caller
	keys    *keyspace
	scripts *scripts
	stop    func()

	dialing sync.Mutex
	closed  bool

	mu     sync.Mutex
	agedAt time.Time
}

// Start runs an empty store.
func Start() (*Store, error) {
	m := miniredis.NewMiniRedis()
	first, err := m.Dial() // the only way to start miniredis with no listener
	if err != nil {
		return nil, fmt.Errorf("start the embedded store: %w", err)
	}
	first.Close()
	c, err := newCaller(m.Server())
	if err != nil {
		m.Close()
		return nil, fmt.Errorf("start the embedded store: %w", err)
	}
	keys := findKeyspace(m)
	s := &Store{redis: m, caller: c, keys: keys, scripts: newScripts(m, c, keys), agedAt: time.Now()}
	m.Server().SetPreHook(s.beforeCommand)

	done := make(chan struct{})
	var aging sync.WaitGroup
	aging.Go(func() { s.ageUntil(done) })
	s.stop = sync.OnceFunc(func() {
		close(done)
		aging.Wait()
		s.dialing.Lock()
		s.closed = true
		s.dialing.Unlock()
		m.Close()
	})
	return s, nil
}

// Options gives what a client needs to reach the store.
func (s *Store) Options() *redis.Options {
	return &redis.Options{
		// go-redis would look a host name up, and takes no address for localhost:6379. Nothing can listen on port 0.
		Addr: "127.0.0.1:0", Dialer: s.dial,
		// The store sends none. go-redis holds a lock while it asks for them, which can stop a simulated clock.
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	}
}

func (s *Store) dial(context.Context, string, string) (net.Conn, error) {
	s.dialing.Lock()
	defer s.dialing.Unlock()
	if s.closed {
		return nil, fmt.Errorf("the embedded store has stopped: %w", net.ErrClosed)
	}
	client, store := net.Pipe()
	s.redis.Server().ServeConn(bufferReplies(store))
	return client, nil
}

// Close disconnects every client and stops the store. It may be called again.
func (s *Store) Close() { s.stop() }

func (s *Store) ageUntil(done <-chan struct{}) {
	ticker := time.NewTicker(agingInterval)
	defer ticker.Stop()
	for {
		select {
		case <-done:
			return
		case <-ticker.C:
			s.age()
		}
	}
}

func (s *Store) age() {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	elapsed := now.Sub(s.agedAt)
	s.agedAt = now
	if !s.keys.usable() {
		s.redis.FastForward(elapsed)
		return
	}
	s.redis.Lock()
	defer s.redis.Unlock()
	for _, key := range s.keys.age(elapsed) {
		s.caller.send([]string{"DEL", key})
	}
}

// beforeCommand makes TTLs exact for the shared clock, which reads its record's
// age from PTTL. The hook also sees the commands inside a script, with the store
// locked, where aging would deadlock; EVAL is never one of those.
func (s *Store) beforeCommand(peer *server.Peer, command string, args ...string) (handled bool) {
	if strings.HasPrefix(command, "EVAL") {
		if keys, _, _ := splitScriptArgs(args); slices.ContainsFunc(keys, isClockKey) {
			s.age()
		}
	}
	s.keys.notice(command)
	return s.scripts.handle(peer, command, args)
}

func isClockKey(key string) bool { return strings.Contains(key, "clock") }

// splitScriptArgs takes EVAL's arguments apart: script, count, keys, rest.
func splitScriptArgs(args []string) (keys, rest []string, ok bool) {
	if len(args) < 2 {
		return nil, nil, false
	}
	count, err := strconv.Atoi(args[1])
	if err != nil || count < 0 || count > len(args)-2 {
		return nil, nil, false
	}
	return args[2 : 2+count], args[2+count:], true
}
