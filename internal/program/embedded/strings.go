package embedded

import (
	"strconv"
	"strings"

	lua "github.com/yuin/gopher-lua"
)

// mostPatterns bounds the memory of a script that builds its patterns.
const mostPatterns = 1000

// quickStrings has the usual cases of the string functions that scripts spend most time in.
// It passes the others on to gopher-lua's own.
type quickStrings struct {
	patterns                          map[string]*pattern
	slowMatch, slowGmatch, slowFormat lua.LGFunction
	captures                          []capture
}

func quickenStrings(l *lua.LState) {
	library := l.GetGlobal("string").(*lua.LTable)
	q := &quickStrings{patterns: map[string]*pattern{}}
	// A function keeps its upvalues if only its body changes.
	replace := func(name string, quick lua.LGFunction) (slow lua.LGFunction) {
		function := library.RawGetString(name).(*lua.LFunction)
		slow, function.GFunction = function.GFunction, quick
		return slow
	}
	q.slowMatch, q.slowGmatch, q.slowFormat = replace("match", q.match), replace("gmatch", q.gmatch), replace("format", q.format)
}

func (q *quickStrings) pattern(text string) *pattern {
	p, known := q.patterns[text]
	if !known {
		if len(q.patterns) >= mostPatterns {
			clear(q.patterns)
		}
		p = readPattern(text)
		q.patterns[text] = p
	}
	return p
}

// pushMatch pushes the captures of the first match from a byte on, or the whole match if the pattern has none.
func (q *quickStrings) pushMatch(l *lua.LState, p *pattern, text string, from int) (whole capture, pushed int) {
	if len(q.captures) < p.captures {
		q.captures = make([]capture, p.captures)
	}
	whole, found := p.find(text, from, q.captures)
	if !found {
		l.Push(lua.LNil)
		return capture{len(text), len(text)}, 1
	}
	if p.captures == 0 {
		l.Push(lua.LString(text[whole.from:whole.to]))
		return whole, 1
	}
	for _, c := range q.captures[:p.captures] {
		if c.to == noEnd {
			l.Push(lua.LNumber(c.from + 1))
		} else {
			l.Push(lua.LString(text[c.from:c.to]))
		}
	}
	return whole, p.captures
}

func (q *quickStrings) match(l *lua.LState) int {
	text, p, first := l.CheckString(1), q.pattern(l.CheckString(2)), l.OptInt(3, 1)
	if p == nil || first < 1 {
		return q.slowMatch(l)
	}
	_, pushed := q.pushMatch(l, p, text, first-1)
	return pushed
}

func (q *quickStrings) gmatch(l *lua.LState) int {
	text, p := l.CheckString(1), q.pattern(l.CheckString(2))
	if p == nil || p.atStart {
		return q.slowGmatch(l)
	}
	from := 0
	l.Push(l.NewFunction(func(l *lua.LState) int {
		whole, pushed := q.pushMatch(l, p, text, from)
		from = max(whole.to, whole.from+1)
		return pushed
	}))
	return 1
}

func (q *quickStrings) format(l *lua.LState) int {
	layout := l.CheckString(1)
	text := make([]byte, 0, 64)
	for arg := 2; ; arg++ {
		plain, rest, hasVerb := strings.Cut(layout, "%")
		text = append(text, plain...)
		if !hasVerb {
			l.Push(lua.LString(text))
			return 1
		}
		number, isNumber := l.Get(arg).(lua.LNumber)
		switch {
		case isNumber && strings.HasPrefix(rest, "d"):
			text = strconv.AppendInt(text, int64(number), 10)
		case lua.LVCanConvToString(l.Get(arg)) && strings.HasPrefix(rest, "s"):
			text = append(text, textOf(l.Get(arg))...)
		default:
			return q.slowFormat(l)
		}
		layout = rest[1:]
	}
}

// textOf is the value's String method, without fmt for whole numbers.
func textOf(value lua.LValue) string {
	if number, ok := value.(lua.LNumber); ok && number == lua.LNumber(int64(number)) {
		return strconv.FormatInt(int64(number), 10)
	}
	return value.String()
}
