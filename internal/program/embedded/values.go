package embedded

import (
	"errors"
	"strconv"
	"strings"

	"github.com/alicebob/miniredis/v2/server"
	lua "github.com/yuin/gopher-lua"
)

// readReply converts the first of miniredis's replies in text, and gives what follows it.
func readReply(l *lua.LState, text string) (reply lua.LValue, rest string, err error) {
	line, rest, _ := strings.Cut(text, "\r\n")
	if line == "" {
		return lua.LFalse, "", server.ErrProtocol
	}
	kind, line := line[0], line[1:]
	switch kind {
	case '+':
		return tagged(l, "ok", line), rest, nil
	case '-':
		return lua.LFalse, rest, errors.New(line)
	}
	number, err := strconv.Atoi(line)
	switch {
	case err != nil || !strings.ContainsRune(":$*", rune(kind)):
		return lua.LFalse, "", server.ErrProtocol
	case kind == ':':
		return lua.LNumber(number), rest, nil
	case number < 0:
		return lua.LFalse, rest, nil
	case kind == '$':
		return lua.LString(rest[:number]), rest[number+len("\r\n"):], nil
	}
	table := l.CreateTable(number, 0)
	for i := range number {
		if reply, rest, err = readReply(l, rest); err != nil {
			return lua.LFalse, "", err
		}
		table.RawSetInt(i+1, reply)
	}
	return table, rest, nil
}

// writeReply converts what a script returned.
func writeReply(w *server.Writer, value lua.LValue) {
	switch value := value.(type) {
	case lua.LNumber:
		w.WriteInt(int(value))
	case lua.LString:
		w.WriteBulk(string(value))
	case *lua.LTable:
		writeTable(w, value)
	default:
		if value == lua.LTrue {
			w.WriteInt(1)
		} else {
			w.WriteNull()
		}
	}
}

func writeTable(w *server.Writer, table *lua.LTable) {
	if message := table.RawGetString("err"); message != lua.LNil {
		w.WriteError(message.String())
		return
	}
	if status := table.RawGetString("ok"); status != lua.LNil {
		w.WriteInline(status.String())
		return
	}
	length := 0 // an array ends at its first nil
	for table.RawGetInt(length+1) != lua.LNil {
		length++
	}
	w.WriteLen(length)
	for i := range length {
		writeReply(w, table.RawGetInt(i+1))
	}
}

// tagged gives Lua's form of a status or an error: {ok = text} or {err = text}.
func tagged(l *lua.LState, tag, text string) *lua.LTable {
	table := l.CreateTable(0, 1)
	table.RawSetString(tag, lua.LString(text))
	return table
}

func stringTable(l *lua.LState, values []string) *lua.LTable {
	table := l.CreateTable(len(values), 0)
	for _, value := range values {
		table.Append(lua.LString(value))
	}
	return table
}
