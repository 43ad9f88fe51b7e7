package embedded

import (
	"crypto/sha1"
	"encoding/hex"
	"strings"
	"sync"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
	lua "github.com/yuin/gopher-lua"
)

// scripts answers EVALSHA in place of miniredis, which builds a Lua state for
// each call. It leaves all that is unusual to miniredis, which still sees every
// EVAL and SCRIPT command and so knows the same scripts.
type scripts struct {
	redis    *miniredis.Miniredis
	compiled sync.Map // SHA-1 to *lua.FunctionProto
	// unusual holds each *server.Peer that has used a transaction, another
	// database or a subscription. Only miniredis knows the state of those.
	unusual sync.Map

	// The lock of redis guards these.
	ranks       *ranks
	interpreter *interpreter
}

func newScripts(m *miniredis.Miniredis, c *caller, keys *keyspace) *scripts {
	r := &ranks{caller: c, keys: keys, indexes: map[string]*index{}}
	return &scripts{redis: m, ranks: r, interpreter: newInterpreter(r)}
}

// handle sees each command before miniredis, and reports whether it has answered it.
func (s *scripts) handle(peer *server.Peer, command string, args []string) bool {
	switch command {
	case "EVALSHA":
		return s.run(peer, args)
	case "EVAL":
		if len(args) > 0 {
			s.load(args[0])
		}
	case "SCRIPT":
		if len(args) == 2 && strings.EqualFold(args[0], "LOAD") {
			s.load(args[1])
		} else if len(args) > 0 && strings.EqualFold(args[0], "FLUSH") {
			s.compiled.Clear()
		}
	case "MULTI", "SELECT", "SUBSCRIBE", "PSUBSCRIBE":
		if _, known := s.unusual.LoadOrStore(peer, true); !known {
			peer.OnDisconnect(func() { s.unusual.Delete(peer) })
		}
	}
	return false
}

func (s *scripts) load(source string) {
	if code := compile(source); code != nil {
		sum := sha1.Sum([]byte(source))
		s.compiled.Store(hex.EncodeToString(sum[:]), code)
	}
}

func (s *scripts) run(peer *server.Peer, args []string) (handled bool) {
	keys, rest, ok := splitScriptArgs(args)
	if !ok {
		return false
	}
	proto, known := s.compiled.Load(args[0])
	if _, unusual := s.unusual.Load(peer); unusual || !known {
		return false
	}
	s.redis.Lock()
	defer s.redis.Unlock()
	s.interpreter.run(peer, script{sha: args[0], code: proto.(*lua.FunctionProto)}, keys, rest)
	s.ranks.trim()
	return true
}
