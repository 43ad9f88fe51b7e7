// Package live stores operators' changes to limits in Redis.
package live

import (
	"context"
	"crypto/rand"
	_ "embed"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/keys"
	"github.com/sluice/sluice/internal/limit/pipe"
)

// Announcement is the message on the channel of changes that asks for a Load.
const Announcement = "live"

// maxEntries keeps the one script that reads them all short.
const maxEntries = 10_000

// ErrFull refuses an entry past the limit.
var ErrFull = fmt.Errorf("there are already %d live changes: reset some first", maxEntries)

var (
	//go:embed read.lua
	readSource string
	//go:embed write.lua
	writeSource string

	readScript  = redis.NewScript(readSource)
	writeScript = redis.NewScript(writeSource)
)

// Kind is what an entry changes.
type Kind string

// The kinds of entry.
const (
	Set   Kind = "set"
	Pause Kind = "pause"
	// SetTier is Set for a tier, whose name stands in place of the key.
	SetTier Kind = "tier"
	// Outage is written by workers: the whole limit is held, or the task type whose name stands in place of the key.
	Outage Kind = "outage"
)

// Entry names one change. An empty key means the whole limit.
type Entry struct {
	Kind       Kind
	Limit, Key string
}

// Snapshot is all the changes at one moment.
type Snapshot struct {
	// Origin differs once Redis has lost its data, and Revision after every change.
	Origin, Revision string
	Entries          map[Entry]string
}

// Store is safe for concurrent use.
type Store struct {
	Pipe  *pipe.Pipe
	Space keys.Space
}

// Load gives the current snapshot, which is known itself if nothing changed.
func (s Store) Load(ctx context.Context, known Snapshot) (Snapshot, error) {
	reply, err := s.run(ctx, readScript, known.Revision, rand.Text()).StringSlice()
	if err != nil || len(reply) == 0 {
		return known, err
	}
	loaded := Snapshot{Entries: map[Entry]string{}}
	for i := 0; i+1 < len(reply); i += 2 {
		switch kind, pair, _ := strings.Cut(reply[i], ":"); kind {
		case "born":
			loaded.Origin = reply[i+1]
		case "rev":
			loaded.Revision = reply[i+1]
		default:
			if limit, key, ok := keys.SplitPair(pair); ok {
				loaded.Entries[Entry{Kind(kind), limit, key}] = reply[i+1]
			}
		}
	}
	return loaded, nil
}

// Put sets an entry, or removes it if value is empty.
func (s Store) Put(ctx context.Context, e Entry, value string) error {
	return s.write(ctx, e, value, "HSET")
}

// Restore sets an entry unless it has a value.
func (s Store) Restore(ctx context.Context, e Entry, value string) error {
	return s.write(ctx, e, value, "HSETNX")
}

// Expire removes an entry if it still has the value.
func (s Store) Expire(ctx context.Context, e Entry, value string) error {
	return s.write(ctx, e, value, "HDEL")
}

func (s Store) write(ctx context.Context, e Entry, value, command string) error {
	const ownFields = 2
	field := string(e.Kind) + ":" + keys.Pair(e.Limit, e.Key)
	written, err := s.run(ctx, writeScript, field, value, command, rand.Text(), maxEntries+ownFields, s.Space.Changes()).Bool()
	if err == nil && !written {
		return ErrFull
	}
	return err
}

func (s Store) run(ctx context.Context, script *redis.Script, args ...any) *redis.Cmd {
	return s.Pipe.Run(ctx, pipe.Call{Script: script, Keys: []string{s.Space.Global("live")}, Args: args})
}
