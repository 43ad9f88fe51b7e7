package queue

import (
	"slices"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/keys"
	"github.com/sluice/sluice/internal/testkit/redistest"
)

// oddTexts could be taken for the codec's own signs.
var oddTexts = []string{"plain", "urgent", "a=b&c#2! @x", "#t!", "!", "type x", "type ", "batch:1", "%21+", "é\x00\xff\n"}

func sampleGates(text string) (gates []Gate) {
	for _, main := range []Gate{GateOf("api", text), GateOf("api", ""), BatchLane(text).Gates()[0], {Kind: ForTask, Name: text}, GateOf(RuleFailed, text), TypeGate(text).Main()} {
		gates = append(gates, main, main.Side(0), main.Side(50), main.Urgent(), main.Side(50).Urgent())
	}
	return append(gates, TypeGate(text), NoLimitLane(text).Gates()[0], SlotGate(text, Lane{}), SlotGate(text, LaneOf(GateOf("api", text)).Urgent()))
}

func sampleLanes(text string) []Lane {
	ruleLane, _ := RuleLane(text, text)
	lanes := []Lane{BatchLane(text), UnknownLane(text), ruleLane}
	one, two := LaneOf(GateOf("api", text)), LaneOf(GateOf("shared", ""), GateOf("api", text))
	for _, plain := range []Lane{one, two, one.Urgent(), two.Urgent()} {
		alone, _ := plain.Alone(text)
		lanes = append(lanes, plain, alone, plain.Awaiting(GateOf("other", text)), plain.OfType(text))
	}
	return lanes
}

func TestNamesAreThoseOfFormatV1(t *testing.T) {
	gate := GateOf("api", "a b")
	lane := LaneOf(GateOf("shared", ""), gate)
	alone, ownGate := lane.Alone("id")
	ruleLane, _ := RuleLane("call", "id")
	for want, value := range map[string]interface{ String() string }{
		"api=a+b#50":                       gate.Side(50),
		"api=a+b#!":                        gate.Urgent(),
		"api=a+b#50!":                      gate.Side(50).Urgent(),
		"=%21id":                           ownGate,
		"%21type=#tcall":                   TypeGate("call"),
		"%21type=call":                     UnknownLane("call"),
		"%21rule=call&=%21id":              ruleLane,
		"=batch%3Ab":                       BatchLane("b"),
		"=urgent&api=a+b&shared=":          lane.Urgent(),
		"api=a+b&shared=&=%21id":           alone,
		"api=a+b&shared=&=%21type+call":    lane.OfType("call"),
		"api=a+b&shared=&=other%3Dk%252Fk": lane.Awaiting(GateOf("other", "k/k")),
		"5 api=a+b&shared= 7":              Mark{Place: 5, Lane: lane, Wait: Wait{Cause: PushedBack, Since: 7}},
		"9 0 - 0 2 1":                      Hold{NotBefore: 9, Refusals: 2, AtFault: true},
		"9 0 - 0 2":                        Hold{NotBefore: 9, Refusals: 2},
		"0 3 api=a+b 4 0":                  Hold{Allowance: 3, AllowanceAt: gate, Tried: 4},
	} {
		if got := value.String(); got != want {
			t.Errorf("the name is %q, want %q", got, want)
		}
	}
}

func TestEveryNameReadsBackAsItsValue(t *testing.T) {
	for _, text := range oddTexts {
		for _, gate := range append(sampleGates(text), Gate{}) {
			if got := ParseGate(gate.String()); got != gate {
				t.Errorf("the gate %q reads back as %#v, want %#v", gate, got, gate)
			}
			if hold := (Hold{NotBefore: 1, AllowanceAt: gate, Refusals: 2}); ParseHold(hold.String()) != hold {
				t.Errorf("the hold %q reads back as %#v", hold, ParseHold(hold.String()))
			}
		}
		for _, lane := range append(sampleLanes(text), Lane{}) {
			if got := ParseLane(lane.String()); got != lane {
				t.Errorf("the lane %q reads back as %#v, want %#v", lane, got, lane)
			}
		}
	}
}

func TestAWaitIsKeptOnlyWhileItsTroubleLasts(t *testing.T) {
	ruleLane, _ := RuleLane("call", "id")
	lanes := map[Cause]Lane{PushedBack: LaneOf(GateOf("api", "")), RuleFails: ruleLane, TypeUnknown: UnknownLane("call")}
	for cause := range lanes {
		for lanesCause, lane := range lanes {
			kept := ParseMark(Mark{Place: 1, Lane: lane, Wait: Wait{}.For(cause, 10)}.String()).Wait
			want := Wait{Cause: cause, Since: 20}
			if lanesCause == cause {
				want.Since = 10
			}
			if got := kept.For(cause, 20); got != want {
				t.Errorf("after a stay in %q the wait is %+v, want %+v", lane, got, want)
			}
		}
	}
}

// inLua gives a function that runs a script's body behind the shared functions.
func inLua(t *testing.T, body string) func(fields ...any) Reply {
	q := New(redistest.Client(t), keys.DefaultPrefix, "default")
	script := redis.NewScript(readLua(luaFiles, sharedLua...) + body)
	return func(fields ...any) Reply {
		reply, err := q.Ask(t.Context(), script, Named(fields...))
		if err != nil {
			t.Fatal(err)
		}
		return reply
	}
}

func TestLuaReadsGatesAsGoDoes(t *testing.T) {
	decode := inLua(t, `local gate = decodeGate(args.gate)
		return {'main', gate.main or args.gate, 'urgent', gate.urgent or false, 'isTypeGate', gate.isTypeGate or false,
			'urgentGate', urgentGateOf(gate.main or args.gate), 'mainTypeGate', MAIN_TYPE_GATE}`)
	for _, text := range oddTexts {
		for _, gate := range sampleGates(text) {
			got := decode("gate", gate)
			if got.Text("main") != gate.Main().String() || got.Has("urgent") != gate.IsUrgent() || got.Has("isTypeGate") != (gate.Kind == ForType || gate.Kind == ForSlot) ||
				got.Text("urgentGate") != gate.Main().Urgent().String() || got.Text("mainTypeGate") != TypeGate(text).Main().String() {
				t.Errorf("Lua reads %q as %v", gate, got)
			}
		}
	}
}

func TestLuaReadsLanesAndMarksAsGoDoes(t *testing.T) {
	decode := inLua(t, `local lane, gates = decodeLane(laneOf(args.mark)), {}
		for i, gate in ipairs(lane.gates) do
			gates[i] = {'name', gate.name, 'pair', gate.limit .. '=' .. gate.key, 'waitsAt', gate.waitsAt}
		end
		return {'urgent', lane.urgent, 'gates', gates, 'mark', parkedMark('5', laneOf(args.mark))}`)
	type names struct{ name, pair, waitsAt string }
	for _, text := range oddTexts {
		for _, lane := range sampleLanes(text) {
			var want []names
			for _, gate := range lane.Gates() {
				want = append(want, names{gate.String(), keys.Pair(gate.Split()), lane.WaitsAt(gate).String()})
			}
			mark := Mark{Place: 5, Lane: lane}
			got := decode("mark", mark)
			gates := Records(got, "gates", func(r Reply) names { return names{r.Text("name"), r.Text("pair"), r.Text("waitsAt")} })
			if !slices.Equal(gates, want) || got.Has("urgent") != lane.IsUrgent() || got.Text("mark") != mark.String() {
				t.Errorf("Lua reads %q as %v, want the gates %v", mark, got, want)
			}
		}
	}
}

func TestArgumentsArriveByNameWhateverTheirValues(t *testing.T) {
	echo := inLua(t, `return {'text', args.text, 'empty', args.empty, 'yes', args.yes, 'absent', not (args.no or args.gate or args.lane),
		'items', #args.items, 'second', args.items[2].text}`)
	got := echo(Named("text", nextItem, "empty", "", "yes", true, "no", false, "gate", Gate{}, "lane", Lane{}).
		Item("items").Item("others", "text", "b").Item("items", "text", "\x00\xff")...)
	if got.Text("text") != nextItem || !got.Has("empty") || !got.Has("yes") || !got.Has("absent") || got.Int("items") != 2 || got.Text("second") != "\x00\xff" {
		t.Errorf("the script saw %q", got)
	}
}
