package embedded

import (
	"fmt"
	"strings"

	luajson "github.com/alicebob/miniredis/v2/gopher-json"
	"github.com/alicebob/miniredis/v2/server"
	lua "github.com/yuin/gopher-lua"
)

type script struct {
	sha  string
	code *lua.FunctionProto
}

// An interpreter runs scripts one after another in one Lua state, as Redis
// does. Its replies and errors are those of miniredis.
type interpreter struct {
	store *ranks
	state *lua.LState
	sha   string // of the running script
}

func newInterpreter(store *ranks) *interpreter {
	in := &interpreter{store: store}
	in.reset()
	return in
}

func (in *interpreter) reset() {
	l := lua.NewState(lua.Options{SkipOpenLibs: true})
	for _, open := range []lua.LGFunction{lua.OpenPackage, lua.OpenBase, lua.OpenCoroutine, lua.OpenTable, lua.OpenString, lua.OpenMath} {
		open(l)
	}
	quickenStrings(l)
	luajson.Loader(l)
	l.SetGlobal("cjson", l.Get(-1))
	l.SetTop(0)
	l.SetGlobal("redis", l.SetFuncs(l.NewTable(), map[string]lua.LGFunction{
		"call":         in.call,
		"pcall":        in.pcall,
		"error_reply":  errorReply,
		"status_reply": statusReply,
	}))
	// With no globals of its own, a script leaves nothing for the next.
	l.SetMetatable(l.G.Global, l.SetFuncs(l.NewTable(), map[string]lua.LGFunction{
		"__newindex": refuseGlobal("create"),
		"__index":    refuseGlobal("access nonexistent"),
	}))
	in.state = l
}

func refuseGlobal(action string) lua.LGFunction {
	return func(l *lua.LState) int {
		l.RaiseError("Script attempted to %s global variable '%s'", action, l.Get(2))
		return 0
	}
}

// run writes the script's reply to peer. The store must be locked.
func (in *interpreter) run(peer *server.Peer, s script, keys, args []string) {
	l := in.state
	in.sha = s.sha
	l.G.Global.RawSetString("KEYS", stringTable(l, keys))
	l.G.Global.RawSetString("ARGV", stringTable(l, args))
	l.Push(l.NewFunctionFromProto(s.code))
	if err := l.PCall(0, 1, nil); err != nil {
		peer.WriteError("ERR Error compiling script (new function): " + err.Error())
		in.reset() // an error can leave upvalues open on the stack
		return
	}
	peer.Block(func(w *server.Writer) { writeReply(w, l.Get(1)) })
	l.SetTop(0)
}

func (in *interpreter) call(l *lua.LState) int {
	reply, err := in.store.do(l, in.command(l))
	if isUnknownCommand(err) {
		in.fail(l, "Unknown Redis command called from script")
	} else if err != nil {
		l.Error(lua.LString(err.Error()), 1)
	}
	l.Push(reply)
	return 1
}

func (in *interpreter) pcall(l *lua.LState) int {
	reply, err := in.store.do(l, in.command(l))
	if isUnknownCommand(err) {
		reply = tagged(l, "err", "ERR Unknown Redis command called from script")
	} else if err != nil {
		reply = tagged(l, "err", err.Error())
	}
	l.Push(reply)
	return 1
}

func isUnknownCommand(err error) bool {
	return err != nil && strings.Contains(err.Error(), "ERR unknown command")
}

// command reads the arguments of redis.call or redis.pcall.
func (in *interpreter) command(l *lua.LState) []string {
	if l.GetTop() == 0 {
		in.fail(l, "Please specify at least one argument for this redis lib call")
	}
	args := make([]string, l.GetTop())
	for i := range args {
		arg := l.Get(i + 1)
		if !lua.LVCanConvToString(arg) {
			in.fail(l, "Lua redis lib command arguments must be strings or integers")
		}
		args[i] = textOf(arg)
	}
	return args
}

// fail raises a Lua error, and does not return.
func (in *interpreter) fail(l *lua.LState, reason string) {
	l.Error(lua.LString(fmt.Sprintf("%s script: %s, &c.", reason, in.sha)), 1)
}

func errorReply(l *lua.LState) int {
	message := strings.TrimPrefix(replyText(l), "-")
	if !strings.Contains(message, " ") {
		message = "ERR " + message
	}
	l.Push(tagged(l, "err", message))
	return 1
}

func statusReply(l *lua.LState) int {
	l.Push(tagged(l, "ok", replyText(l)))
	return 1
}

func replyText(l *lua.LState) string {
	text, ok := l.Get(1).(lua.LString)
	if !ok {
		l.Error(lua.LString("wrong number or type of arguments"), 1)
	}
	return string(text)
}
