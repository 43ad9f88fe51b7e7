package queue

// GateKind says what the lanes at a gate wait for.
type GateKind uint8

// The kinds of gate.
const (
	// ForLimit is one key of one limit.
	ForLimit GateKind = iota
	// ForBatch is the gate of a batch's tasks that have no limits. They wait only for their turn.
	ForBatch
	// ForTask is where one task waits alone, for a time of its own.
	ForTask
	// ForRule counts the tasks of a type whose rule fails for now. Each waits at a gate of its own.
	ForRule
	// ForUnknownType counts the tasks of a type that a worker did not know. They wait at the type's gate.
	ForUnknownType
	// ForType is where lanes wait for a worker that knows a type.
	ForType
	// ForNoLimit counts the tasks of a type that have no limits, and were parked for want of a worker's slot.
	ForNoLimit
	// ForSlot is where lanes wait for a worker that can spare them a slot.
	ForSlot
	// ForSnooze counts the snoozed tasks of a type. Each waits at a gate of its own.
	ForSnooze
	// ForHours is where a type's tasks wait whose hours open at the same time.
	ForHours
	// ForSequence counts the tasks of a policy that wait behind another of their sequence. Its lane stands at no gate.
	ForSequence
)

// A Gate is where lanes wait, and take turns to pass. The zero value is no gate.
type Gate struct {
	Kind GateKind
	// Limit and Key are empty unless the kind is ForLimit.
	Limit, Key string
	// Name is the batch, task ID, task type or policy of the other kinds.
	Name string
	// Opens is when the hours of a ForHours gate open, in Unix seconds.
	Opens int64

	side side
	// lane is set if a ForSlot gate is for one lane's tasks of the type.
	lane string
}

// side sets a side gate apart from its main gate.
type side struct {
	// aside means that the gate's lanes let others pass the main gate. cost is that of their first tasks.
	aside bool
	cost  int64
	// failingType means that the gate's lanes wait for the API to take tasks of that type again.
	failingType string
	// urgent means that the gate's lanes are urgent.
	urgent bool
}

// TypeGate gives the gate where lanes wait for a worker that knows a type of task.
func TypeGate(taskType string) Gate { return Gate{Kind: ForType, Name: taskType} }

// SlotGate gives the gate where a lane waits whose tasks of a type hold too many of a worker's slots.
// With no lane, it gives the gate where the type's lanes take turns for slots.
func SlotGate(taskType string, lane Lane) Gate {
	return Gate{Kind: ForSlot, Name: taskType, lane: lane.String()}
}

// IsZero tells whether g is no gate.
func (g Gate) IsZero() bool { return g == Gate{} }

// Side gives the gate where lanes wait whose first task has this cost, while lighter lanes pass g.
func (g Gate) Side(cost int64) Gate {
	g = g.Main()
	g.side = side{aside: true, cost: cost}
	return g
}

// Failing gives the side gate where a type's tasks wait while they fail, and other types pass.
func (g Gate) Failing(taskType string) Gate {
	g = g.Main()
	g.side = side{failingType: taskType}
	return g
}

// Urgent gives the side gate where urgent lanes wait in place of g, which may be a side gate itself.
func (g Gate) Urgent() Gate {
	g.side.urgent = true
	return g
}

// IsUrgent tells whether the gate comes from Urgent.
func (g Gate) IsUrgent() bool { return g.side.urgent }

// Main gives the gate that g is a side gate of, or else g itself.
// All type gates and slot gates are side gates of one gate, so that Redis keeps a set of them.
func (g Gate) Main() Gate {
	if g.Kind == ForType || g.Kind == ForSlot {
		return Gate{Kind: ForUnknownType}
	}
	g.side = side{}
	return g
}
