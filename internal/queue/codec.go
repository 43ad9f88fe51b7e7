package queue

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/keys"
)

// This file has the text that Redis keeps for gates, lanes, marks and holds. lua/codec.lua is its
// twin, and nothing else knows these signs. Each part in angle brackets is URL-escaped.
//
//	<limit>=<key>        ForLimit
//	=batch%3A<batch>     ForBatch
//	=%21<task ID>        ForTask
//	%21rule=<type>       ForRule
//	%21rule=<type>%0A<lack>  ForRule, from LackLane
//	%21type=<type>       ForUnknownType
//	%21type=#t<type>     ForType
//	%21none=<type>       ForNoLimit
//	%21type=#s<type>:<lane>  ForSlot
//	%21snooze=<type>     ForSnooze
//	%21hours=<opens>+<type>  ForHours
//	%21sequence=<policy> ForSequence
//	gate#cost            a side gate
//	gate#f<type>         the side gate of a type that fails
//	gate#! gate#cost!    urgent side gates
//
// A lane is its gates, sorted and joined by "&". It starts with "=urgent&" if it is urgent, and may end in one of
//
//	&=<gate>             from Awaiting
//	&=%21<task ID>       from Alone
//	&=%21type+<type>     from OfType
//	&=failing+<type>     from Failing

// These stand in place of a limit where Redis counts the tasks that wait. GateOf reads the key.
const (
	RuleFailed  = "!rule"
	UnknownType = "!type"
	NoLimit     = "!none"
	Snoozed     = "!snooze"
	OutOfHours  = "!hours"
	InSequence  = "!sequence"
)

const (
	batchSign, taskSign, onlyTypeSign  = "batch:", "!", "!type "
	sideSign, typeSign, urgentGateSign = "#", "t", "!"
	slotSign, slotLaneSign             = "s", ":"
	gateSeparator, urgentLaneSign      = "&", "=urgent&"
	apartSign                          = gateSeparator + "="
	failingGateSign, failingLaneSign   = "f", "failing "
	lackSign                           = "\n"
	noGate                             = "-"
)

// GateOf gives the main gate whose tasks Redis counts under a limit and key.
func GateOf(limit, key string) Gate {
	switch limit {
	case RuleFailed:
		return Gate{Kind: ForRule, Name: key}
	case UnknownType:
		return Gate{Kind: ForUnknownType, Name: key}
	case NoLimit:
		return Gate{Kind: ForNoLimit, Name: key}
	case Snoozed:
		return Gate{Kind: ForSnooze, Name: key}
	case OutOfHours:
		seconds, taskType, _ := strings.Cut(key, " ")
		opens, _ := strconv.ParseInt(seconds, 10, 64) // only Split writes it
		return Gate{Kind: ForHours, Name: taskType, Opens: opens}
	case InSequence:
		return Gate{Kind: ForSequence, Name: key}
	case "":
		if id, found := strings.CutPrefix(key, taskSign); found {
			return Gate{Kind: ForTask, Name: id}
		}
		if batch, found := strings.CutPrefix(key, batchSign); found {
			return Gate{Kind: ForBatch, Name: batch}
		}
	}
	return Gate{Limit: limit, Key: key}
}

// SplitLack reads the name of a ForRule gate. lack is empty unless that is from [LackLane].
func SplitLack(name string) (taskType, lack string) {
	if i := strings.LastIndex(name, lackSign); i >= 0 {
		return name[:i], name[i+len(lackSign):]
	}
	return name, ""
}

// Split is the inverse of GateOf. The limit is empty for a gate whose tasks are not counted.
func (g Gate) Split() (limit, key string) {
	switch g = g.Main(); g.Kind {
	case ForBatch:
		return "", batchSign + g.Name
	case ForTask:
		return "", taskSign + g.Name
	case ForRule:
		return RuleFailed, g.Name
	case ForUnknownType:
		return UnknownType, g.Name
	case ForNoLimit:
		return NoLimit, g.Name
	case ForSnooze:
		return Snoozed, g.Name
	case ForHours:
		return OutOfHours, strconv.FormatInt(g.Opens, 10) + " " + g.Name
	case ForSequence:
		return InSequence, g.Name
	default:
		return g.Limit, g.Key
	}
}

// String gives the gate's name in Redis, or "" for no gate.
func (g Gate) String() string {
	if g.IsZero() {
		return ""
	}
	return keys.Pair(g.Split()) + g.SideSuffix()
}

// SideSuffix gives what a side gate's name adds to that of its main gate, or "".
func (g Gate) SideSuffix() string {
	if g.Kind == ForType {
		return sideSign + typeSign + url.QueryEscape(g.Name)
	}
	if g.Kind == ForSlot {
		return sideSign + slotSign + url.QueryEscape(g.Name) + slotLaneSign + url.QueryEscape(g.lane)
	}
	if g.side == (side{}) {
		return ""
	}
	suffix := sideSign
	if g.side.aside {
		suffix += strconv.FormatInt(g.side.cost, 10)
	}
	if g.side.failingType != "" {
		suffix += failingGateSign + url.QueryEscape(g.side.failingType)
	}
	if g.side.urgent {
		suffix += urgentGateSign
	}
	return suffix
}

// ParseGate is the inverse of [Gate.String].
func ParseGate(name string) Gate {
	pair, suffix, _ := strings.Cut(name, sideSign)
	if taskType, found := strings.CutPrefix(suffix, typeSign); found {
		return TypeGate(unescape(taskType))
	}
	if names, found := strings.CutPrefix(suffix, slotSign); found {
		taskType, lane, _ := strings.Cut(names, slotLaneSign)
		return Gate{Kind: ForSlot, Name: unescape(taskType), lane: unescape(lane)}
	}
	limit, key, _ := keys.SplitPair(pair)
	gate := GateOf(limit, key)
	cost, urgent := strings.CutSuffix(suffix, urgentGateSign)
	gate.side.urgent = urgent
	if taskType, found := strings.CutPrefix(cost, failingGateSign); found {
		gate.side.failingType = unescape(taskType)
	} else if cost != "" {
		gate.side.aside = true
		gate.side.cost, _ = strconv.ParseInt(cost, 10, 64)
	}
	return gate
}

func unescape(escaped string) string {
	text, _ := url.QueryUnescape(escaped) // only this file writes it
	return text
}

// gateSet is a set of gates as text, so that lanes can be compared and be the keys of maps.
type gateSet string

func newGateSet(gates []Gate) gateSet {
	names := make([]string, len(gates))
	for i, gate := range gates {
		names[i] = gate.String()
	}
	slices.Sort(names)
	return gateSet(strings.Join(names, gateSeparator))
}

func (s gateSet) list() (gates []Gate) {
	if s == "" {
		return nil
	}
	for name := range strings.SplitSeq(string(s), gateSeparator) {
		gates = append(gates, ParseGate(name))
	}
	return gates
}

// String gives the lane's name in Redis, or "" for no lane.
func (l Lane) String() string {
	name := string(l.gates)
	if l.urgent {
		name = urgentLaneSign + name
	}
	switch {
	case l.awaited != "":
		name += apartSign + url.QueryEscape(l.awaited)
	case l.aloneTask != "":
		name += apartSign + url.QueryEscape(taskSign+l.aloneTask)
	case l.onlyType != "":
		name += apartSign + url.QueryEscape(onlyTypeSign+l.onlyType)
	case l.failingType != "":
		name += apartSign + url.QueryEscape(failingLaneSign+l.failingType)
	}
	return name
}

// ParseLane is the inverse of [Lane.String].
func ParseLane(name string) Lane {
	name, urgent := strings.CutPrefix(name, urgentLaneSign)
	gates, apart, _ := strings.Cut(name, apartSign)
	lane := Lane{gates: gateSet(gates), urgent: urgent}
	apart = unescape(apart)
	if taskType, found := strings.CutPrefix(apart, onlyTypeSign); found && taskType != "" {
		lane.onlyType = taskType
	} else if id, found := strings.CutPrefix(apart, taskSign); found {
		lane.aloneTask = id
	} else if taskType, found := strings.CutPrefix(apart, failingLaneSign); found {
		lane.failingType = taskType
	} else {
		lane.awaited = apart
	}
	return lane
}

// causeIn gives the only trouble that a task can wait out in a lane. So a mark need not name it.
func causeIn(lane Lane) Cause {
	first, _, _ := strings.Cut(string(lane.gates), gateSeparator)
	switch ParseGate(first).Kind {
	case ForRule:
		return RuleFails
	case ForUnknownType:
		return TypeUnknown
	default:
		return PushedBack
	}
}

// SinceIn gives what the mark of a task in a lane keeps of the wait. That is 0 if the trouble is over once the task is there.
func (w Wait) SinceIn(lane Lane) int64 {
	if w.Cause == NoTrouble || w.Cause != causeIn(lane) {
		return 0
	}
	return w.Since
}

// String gives the field "sluice" of a parked task, which is "place lane since", or "" if it has no lane.
func (m Mark) String() string {
	if m.Lane.IsZero() {
		return ""
	}
	return fmt.Sprintf("%d %s %d", m.Place, m.Lane, m.Wait.SinceIn(m.Lane))
}

// ParseMark is the inverse of [Mark.String]. The field of a task that has started, "@attempt", gives the zero value.
func ParseMark(field string) (m Mark) {
	parts := strings.Fields(field)
	if len(parts) != 3 {
		return m
	}
	m.Place, _ = strconv.ParseInt(parts[0], 10, 64)
	m.Lane = ParseLane(parts[1])
	if since, _ := strconv.ParseInt(parts[2], 10, 64); since != 0 {
		m.Wait = Wait{Cause: causeIn(m.Lane), Since: since}
	}
	return m
}

// String gives the field "sluice_hold", or "" for no hold.
func (h Hold) String() string {
	if h == (Hold{}) {
		return ""
	}
	text := fmt.Sprintf("%d %d %s %d %d", h.NotBefore, h.Allowance, cmp.Or(h.AllowanceAt.String(), noGate), h.Tried, h.Refusals)
	if h.AtFault {
		text += " 1"
	}
	return text
}

// ParseHold is the inverse of [Hold.String].
func ParseHold(field string) (h Hold) {
	if field == "" {
		return h
	}
	var gate string
	_, _ = fmt.Sscan(field, &h.NotBefore, &h.Allowance, &gate, &h.Tried, &h.Refusals, &h.AtFault) // only String writes it
	if gate != noGate {
		h.AllowanceAt = ParseGate(gate)
	}
	return h
}

// String gives the field "sluice_expiry", or "" for none.
func (e Expiry) String() string {
	if e == (Expiry{}) {
		return ""
	}
	return fmt.Sprintf("%d %d", e.Since, e.At)
}

// ParseExpiry is the inverse of [Expiry.String].
func ParseExpiry(field string) (e Expiry) {
	since, at, _ := strings.Cut(field, " ")
	if since != "" {
		e.Since, _ = strconv.ParseInt(since, 10, 64) // only String writes it
		e.At, _ = strconv.ParseInt(at, 10, 64)
	}
	return e
}

// Compare orders gates as Redis orders their names.
func (g Gate) Compare(other Gate) int { return strings.Compare(g.String(), other.String()) }

// Compare orders lanes as Redis orders their names.
func (l Lane) Compare(other Lane) int { return strings.Compare(l.String(), other.String()) }
