package lanes

import (
	"context"
	"fmt"
	"math"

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
	// Peek is a gate whose first tasks are only read, whether it is due or not. Nothing else is then done.
	Peek queue.Gate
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
	// Drained means that the pending list is empty and the queue is not paused.
	Drained bool
	// FirstGate is the gate that is due first. It is zero if no task is parked.
	FirstGate  queue.Gate
	FirstWidth Width
	// FirstDue and SecondDue are when the first two gates are due, or 0 where there is none.
	FirstDue, SecondDue int64
	// UrgentGate is the urgent gate that is due first, at UrgentDue, if there is one.
	UrgentGate queue.Gate
	UrgentDue  int64
	// SearchDue is when a search has an expiry or a sequence to see to, or 0. It may be left out while tasks are pending.
	SearchDue int64
	// TypeGates are where lanes wait for a worker that knows their type or can spare them a slot, or a random few if there are many.
	TypeGates []queue.Gate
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
	if s.memory.rests() {
		r.MostPending = 0
	}
	reply, err := s.queue.Ask(ctx, claimScript, queue.Named(
		"now", r.Now, "horizon", r.Horizon, "claimEnd", r.ClaimEnd,
		"slots", r.Slots, "mostPending", r.MostPending, "serial", r.Serial, "sweep", r.Sweep,
		"wake", r.Wake, "skip", r.Skip, "knownOpen", r.KnownOpen, "knownTypes", r.KnownTypes, "withNewest", r.WithNewest, "peek", r.Peek,
	))
	if err != nil {
		return Claim{}, fmt.Errorf("queue %q: %w", s.queue.Name, err)
	}
	return s.readClaim(reply), nil
}

func (s Store) readClaim(reply queue.Reply) Claim {
	return Claim{
		View: s.memory.saw(readView(reply.Record("view"))), PendingQuota: reply.Int("pendingQuota"),
		Pending: queue.Records(reply, "pending", readTask), Gates: queue.Records(reply, "gates", readGate),
	}
}

func readGate(r queue.Reply) GateClaim {
	g := GateClaim{
		Gate: r.Gate("gate"), Quota: r.Int("quota"), Open: r.Has("open"), Weight: r.Float("weight"),
		Lanes: queue.Records(r, "lanes", readLane), NextTurn: math.Inf(1),
	}
	if r.Has("nextTurn") {
		g.NextTurn = r.Float("nextTurn")
	}
	return g
}

func readLane(r queue.Reply) LaneClaim {
	return LaneClaim{
		Lane: queue.ParseLane(r.Text("lane")), Turn: r.Float("turn"), HasMore: r.Has("hasMore"),
		Tasks: queue.Records(r, "tasks", readTask), Newest: r.Text("newest"),
	}
}

func readView(r queue.Reply) View {
	v := View{
		Pending: r.Int("pending"), Claimed: r.Int("claimed"), Scheduled: r.Int("scheduled"), Rechecks: r.Int("rechecks"),
		Drained:   r.Has("pending") && r.Int("pending") == 0,
		FirstGate: r.Gate("firstGate"), FirstWidth: Width{Open: r.Has("firstIsOpen"), Tasks: r.Int("firstWidth")},
		FirstDue: r.Int64("firstDue"), SecondDue: r.Int64("secondDue"),
		UrgentGate: r.Gate("urgentGate"), UrgentDue: r.Int64("urgentDue"), SearchDue: r.Int64("searchDue"),
	}
	for _, name := range queue.Values[string](r, "typeGates") {
		v.TypeGates = append(v.TypeGates, queue.ParseGate(name))
	}
	return v
}
