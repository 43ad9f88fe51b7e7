package embedded

import (
	"bufio"
	"bytes"
	"errors"

	"github.com/alicebob/miniredis/v2/server"
	lua "github.com/yuin/gopher-lua"
)

// A caller runs commands on miniredis while the store is locked, as a script does.
type caller struct {
	server *server.Server
	peer   *server.Peer
	reply  bytes.Buffer
}

// newCaller replaces the server's hook, so set any other afterwards.
func newCaller(srv *server.Server) (*caller, error) {
	c := &caller{server: srv}
	c.peer = server.NewPeer(bufio.NewWriter(&c.reply))

	// miniredis gives a script's commands a private context, which tells them that
	// the store is locked already. Run one script to get hold of such a context.
	srv.SetPreHook(func(peer *server.Peer, command string, _ ...string) bool {
		if command == "PING" {
			c.peer.Ctx = peer.Ctx
		}
		return false
	})
	defer srv.SetPreHook(nil)
	srv.Dispatch(server.NewPeer(bufio.NewWriter(&c.reply)), []string{"EVAL", "redis.call('PING')", "0"})
	if c.peer.Ctx == nil {
		return nil, errors.New("miniredis did not run a script")
	}
	return c, nil
}

// send leaves the command's reply in c.reply.
func (c *caller) send(command []string) {
	c.reply.Reset()
	c.server.Dispatch(c.peer, command)
	c.peer.Flush()
}

// do runs a command and gives its reply as a script sees it.
func (c *caller) do(l *lua.LState, command []string) (lua.LValue, error) {
	c.send(command)
	reply, _, err := readReply(l, c.reply.String())
	return reply, err
}
