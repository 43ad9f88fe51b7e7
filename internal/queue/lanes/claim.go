package lanes

import (
	"context"
	"fmt"
	"math"
	"strings"

	"github.com/sluice/sluice/internal/queue"
)

var claimScript = queue.NewScript(luaFiles, "gate", "claim")

// ClaimRequest has the arguments that lua/claim.lua describes.
type ClaimRequest struct {
	Now, Horizon, ClaimEnd int64
	Slots, MostPending     int
	Serial                 int
	Sweep                  bool
	Wake, Skip, KnownTypes []queue.Gate
	KnownOpen              queue.Gate
	WithNewest             bool
}

// Claim is the tasks that one worker is to decide on.
type Claim struct {
	Pending []Task
	// PendingQuota is how many of the pending tasks have a slot to start in.
	PendingQuota int
	Gates        []GateClaim
	View         View
}

// GateClaim is the first tasks of the lanes whose turn it is at one gate.
type GateClaim struct {
	Gate queue.Gate
	// Quota is how many of the tasks have a slot to start in.
	Quota int
	// Open means that other rounds may work on the gate at the same time.
	Open  bool
	Lanes []LaneClaim
	// NextTurn is that of the first lane that was left out, or infinity.
	NextTurn float64
	// Weight is that of all the lanes at the gate.
	Weight float64
}

// LaneClaim is the first tasks of one lane.
type LaneClaim struct {
	Lane    queue.Lane
	Turn    float64
	HasMore bool
	Tasks   []Task
	// Newest is the message of the lane's last task, if that was asked for and the lane has several.
	Newest string
}

// View is what is left to do in a queue. It is empty while the queue is paused.
type View struct {
	Pending, Claimed, Scheduled, Rechecks int
	// FirstGate is the gate that is due first. It is empty if no task is parked.
	FirstGate  queue.Gate
	FirstWidth Width
	// FirstDue and SecondDue are when the first two gates are due, or 0 where there is none.
	FirstDue, SecondDue int64
	// UrgentGate is the urgent gate that is due first, at UrgentDue, if there is one.
	UrgentGate queue.Gate
	UrgentDue  int64
	typeGates  string
}

// TypeGates gives the gates where lanes wait for a worker that knows their type, or a random few if there are many.
func (v View) TypeGates() (gates []queue.Gate) {
	for gate := range strings.FieldsSeq(v.typeGates) {
		gates = append(gates, queue.ParseGate(gate))
	}
	return gates
}

// Width is how many of a gate's tasks are worth trying at once.
type Width struct {
	// Open means that the gate has so much room that workers need not take turns at it. Tasks is then 0.
	Open  bool
	Tasks int
}

// DefaultWidth is that of a gate until a commit gives it another. lua/codec.lua has the same.
var DefaultWidth = Width{Tasks: 2}

// Claim picks tasks for a worker. If it fails, the tasks that it may have claimed are free again at r.ClaimEnd.
func (s Store) Claim(ctx context.Context, r ClaimRequest) (Claim, error) {
	values, err := s.queue.Run(ctx, claimScript, r.Now, r.Horizon, r.ClaimEnd, r.Slots, r.MostPending,
		r.Serial, r.Sweep, joined(r.Wake), joined(r.Skip), r.KnownOpen.String(), r.WithNewest, joined(r.KnownTypes)).Slice()
	if err != nil {
		return Claim{}, fmt.Errorf("queue %q: %w", s.queue.Name, err)
	}
	answer := reply(values)
	return Claim{
		View: readView(answer.list(0)), PendingQuota: answer.count(1),
		Pending: readEach(answer.list(2), readTask), Gates: readEach(answer.list(3), readGate),
	}, nil
}

func joined(gates []queue.Gate) []byte {
	text := []byte{}
	for _, gate := range gates {
		text = append(append(text, gate.String()...), ' ')
	}
	return text
}

func readGate(r reply) GateClaim {
	g := GateClaim{Gate: queue.ParseGate(r.text(0)), Quota: r.count(1), Open: r.count(2) == 1, NextTurn: math.Inf(1), Lanes: readEach(r.list(4), readLane)}
	g.Weight = r.score(5)
	if r.text(3) != "" {
		g.NextTurn = r.score(3)
	}
	return g
}

func readLane(r reply) LaneClaim {
	return LaneClaim{Lane: queue.ParseLane(r.text(0)), Turn: r.score(1), HasMore: r.count(2) == 1, Tasks: readEach(r.list(3), readTask), Newest: r.text(4)}
}

func readView(r reply) View {
	return View{
		Pending: r.count(0), Claimed: r.count(1), Scheduled: r.count(2), Rechecks: r.count(3),
		FirstGate: queue.ParseGate(r.text(4)), FirstWidth: Width{Tasks: int(r.score(5)), Open: r.score(5) == 0}, FirstDue: int64(r.score(6)), SecondDue: int64(r.score(7)),
		UrgentGate: queue.ParseGate(r.text(8)), UrgentDue: int64(r.score(9)), typeGates: r.text(10),
	}
}
