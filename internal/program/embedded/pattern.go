package embedded

import (
	"regexp"
	"strings"
	"sync"

	"github.com/yuin/gopher-lua/pm"
)

// A pattern is a Lua pattern that has been read once. gopher-lua compiles one anew for every match.
type pattern struct {
	atStart, atEnd bool
	steps          []step
	captures       int
}

// A step is a run of bytes from one set, or else a mark at the edge of a capture.
type step struct {
	set *byteSet
	// repeat is Lua's *, +, - or ?. With none the run is one byte.
	repeat byte

	mark    mark
	capture int
}

type mark int

const (
	opens mark = iota + 1
	closes
	position // the capture "()"
)

type byteSet [256]bool

// A capture with no end is a position.
type capture struct{ from, to int }

const noEnd = -1

// runSyntax matches a set and its repeat. It leaves out %b, %f and references to captures.
var runSyntax = regexp.MustCompile(`^(%[^bf0-9]|\[\^?(?:%.|[^\]%^])+\]|[^%\[\]()*+?^$-])([*+?-]?)`)

// readPattern gives nil for a pattern that is malformed or unusual, which is left to gopher-lua.
func readPattern(text string) *pattern {
	if strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
		return nil
	}
	p := &pattern{}
	text, p.atStart = strings.CutPrefix(text, "^")
	var open []int
	for text != "" {
		switch {
		case text == "$":
			p.atEnd, text = true, ""
		case strings.HasPrefix(text, "()"):
			p.steps = append(p.steps, step{mark: position, capture: p.captures})
			p.captures, text = p.captures+1, text[2:]
		case text[0] == '(':
			p.steps, open = append(p.steps, step{mark: opens, capture: p.captures}), append(open, p.captures)
			p.captures, text = p.captures+1, text[1:]
		case text[0] == ')' && len(open) > 0:
			p.steps = append(p.steps, step{mark: closes, capture: open[len(open)-1]})
			open, text = open[:len(open)-1], text[1:]
		default:
			run := runSyntax.FindStringSubmatch(text)
			if run == nil {
				return nil
			}
			s := step{set: setOf(run[1])}
			if run[2] != "" {
				s.repeat = run[2][0]
			}
			p.steps, text = append(p.steps, s), text[len(run[0]):]
		}
	}
	if len(open) > 0 {
		return nil
	}
	return p
}

// byteSets maps the text of a set, such as %d or [^:], to its *byteSet.
var byteSets sync.Map

// setOf asks gopher-lua about each byte, so that the two agree on what a class means.
func setOf(text string) *byteSet {
	if set, known := byteSets.Load(text); known {
		return set.(*byteSet)
	}
	set := new(byteSet)
	for b := range set {
		matches, _ := pm.Find("^"+text, []byte{byte(b)}, 0, 1)
		set[b] = len(matches) > 0
	}
	byteSets.Store(text, set)
	return set
}

// find gives the first match in text from a byte on, and fills in the captures.
func (p *pattern) find(text string, from int, captures []capture) (whole capture, found bool) {
	for ; from <= len(text); from++ {
		if to, ok := p.follow(p.steps, text, from, captures); ok {
			return capture{from, to}, true
		}
		if p.atStart {
			break
		}
	}
	return capture{}, false
}

// follow gives the end of the text that the steps match from a byte on.
func (p *pattern) follow(steps []step, text string, at int, captures []capture) (end int, ok bool) {
	for i, s := range steps {
		switch {
		case s.mark == closes:
			captures[s.capture].to = at
		case s.mark != 0:
			captures[s.capture] = capture{at, noEnd}
		case s.repeat != 0:
			return p.tryLengths(s, steps[i+1:], text, at, captures)
		case at < len(text) && s.set[text[at]]:
			at++
		default:
			return 0, false
		}
	}
	return at, !p.atEnd || at == len(text)
}

// tryLengths tries a run at each length that it may have, the longest first unless it is lazy.
func (p *pattern) tryLengths(run step, rest []step, text string, at int, captures []capture) (end int, ok bool) {
	shortest, longest := 0, 0
	for at+longest < len(text) && run.set[text[at+longest]] && (run.repeat != '?' || longest == 0) {
		longest++
	}
	if run.repeat == '+' {
		shortest = 1
	}
	for tried := range longest - shortest + 1 {
		length := longest - tried
		if run.repeat == '-' {
			length = tried
		}
		if end, ok := p.follow(rest, text, at+length, captures); ok {
			return end, true
		}
	}
	return 0, false
}
