// Package ledger holds the counts of limits in Redis: one hash for each limit
// and key, changed only by the scripts in lua/. Times here are Unix
// microseconds on the shared clock.
package ledger

import (
	"crypto/rand"
	"embed"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/keys"
	"github.com/sluice/sluice/internal/limit/pipe"
)

//go:embed lua/*.lua
var luaFiles embed.FS

func script(parts ...string) *redis.Script {
	return bareScript(append([]string{"full"}, parts...)...)
}

// bareScript does not start with lua/full.lua, which only a script that writes needs.
func bareScript(parts ...string) *redis.Script {
	var source strings.Builder
	for _, part := range parts {
		text, err := luaFiles.ReadFile("lua/" + part + ".lua")
		if err != nil {
			panic(err)
		}
		source.Write(text)
	}
	return redis.NewScript(source.String())
}

func step(name string) *redis.Script { return script("window", "ledger", name) }

// Store is safe for concurrent use.
type Store struct {
	pipe  *pipe.Pipe
	space keys.Space
	name  string
	ids   atomic.Uint64
}

// NewStore makes no Redis call.
func NewStore(p *pipe.Pipe, space keys.Space) *Store {
	return &Store{pipe: p, space: space, name: rand.Text()[:10]}
}

// NewID gives a name that no other call or slot in the fleet has.
func (s *Store) NewID() string { return s.name + strconv.FormatUint(s.ids.Add(1), 36) }

// At addresses one ledger at one moment.
type At struct {
	Key   string // from keys.Space.Ledger
	Spec  *Spec
	Now   int64 // the earliest that the time can be
	Stamp int64 // the last moment at which the call's tokens can be spent
	// Urgent means that the tokens in question are those of an urgent call.
	Urgent bool
}

// call lays out the arguments that every step shares, with a stepArg for each window.
func (at At) call(s *redis.Script, stepArg func(i int, w Window) int64, own args) pipe.Call {
	windows, own := at.Spec.counted(), own.sent()
	list := make([]any, 0, 3+5*len(windows)+2*len(own))
	list = append(list, at.Now, at.Stamp, len(windows))
	for i, w := range windows {
		var value int64
		if stepArg != nil {
			value = stepArg(i, w)
		}
		ends := w.ends(at.Stamp + at.Spec.Margin.Microseconds())
		if at.Urgent && i >= len(at.Spec.Windows) {
			ends = -ends
		}
		list = append(list, w.name, w.Count, w.Size, ends, value)
	}
	return pipe.Call{Script: s, Keys: []string{at.Key}, Args: own.appendTo(list)}
}

func (at At) slotsKey() string { return at.Key + ":slots" }

func (at At) allKeys(refundID string) []string {
	return []string{at.Key, at.slotsKey(), at.Key + ":" + refundID}
}

// endsOf gives each window's end for tokens of an earlier grant that go back. It leaves
// out a spaced window, whose one token also stands for the process's other calls.
func (at At) endsOf(grantStamp int64) func(int, Window) int64 {
	if grantStamp == 0 {
		return nil
	}
	return func(i int, w Window) int64 {
		if i == at.Spec.spacedIndex() {
			return 0
		}
		return w.ends(grantStamp + at.Spec.Margin.Microseconds())
	}
}
