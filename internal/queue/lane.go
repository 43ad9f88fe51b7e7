package queue

import "time"

// A Lane holds a queue's parked tasks that must pass the same gates, in order of place.
// The zero value is no lane.
type Lane struct {
	gates  gateSet
	urgent bool

	// At most one of these sets the lane apart from the others with the same gates.
	awaited     string // a gate's name, which is far smaller than a Gate: every task carries several lanes
	aloneTask   string
	onlyType    string
	failingType string
}

// LaneOf gives the lane of a set of gates, in whatever order they come.
func LaneOf(gates ...Gate) Lane { return Lane{gates: newGateSet(gates)} }

// BatchLane gives the lane of a batch's tasks that have no limits.
func BatchLane(batch string) Lane { return LaneOf(Gate{Kind: ForBatch, Name: batch}) }

// UnknownLane gives the lane of tasks that were met by a worker which does not know their type.
func UnknownLane(taskType string) Lane { return LaneOf(Gate{Kind: ForUnknownType, Name: taskType}) }

// NoLimitLane gives the lane of a type's tasks that have no limits.
func NoLimitLane(taskType string) Lane { return LaneOf(Gate{Kind: ForNoLimit, Name: taskType}) }

// RuleLane gives the lane, and the gate, where a task waits alone while its rule fails.
func RuleLane(taskType, taskID string) (Lane, Gate) {
	return LaneOf(Gate{Kind: ForRule, Name: taskType}).Alone(taskID)
}

// LackLane gives the lane, and the gate, where a type's tasks wait that all lack one thing. lack is one line of text.
func LackLane(taskType, lack string) (Lane, Gate) {
	gate := Gate{Kind: ForRule, Name: taskType + lackSign + lack}
	return LaneOf(gate), gate
}

// Lack gives what [LackLane] was given, or "" for any other lane.
func (l Lane) Lack() (lack string) {
	for _, gate := range l.gates.list() {
		if gate.Kind == ForRule {
			_, lack = SplitLack(gate.Name)
		}
	}
	return lack
}

// SnoozeLane gives the lane, and the gate, where a task that has snoozed waits alone.
func SnoozeLane(taskType, taskID string) (Lane, Gate) {
	return LaneOf(Gate{Kind: ForSnooze, Name: taskType}).Alone(taskID)
}

// HoursLane gives the lane, and the gate, where a type's tasks wait for their hours to open.
func HoursLane(taskType string, opens time.Time) (Lane, Gate) {
	gate := Gate{Kind: ForHours, Name: taskType, Opens: opens.Unix()}
	return LaneOf(gate), gate
}

// IsZero tells whether l is no lane.
func (l Lane) IsZero() bool { return l.gates == "" }

// Gates lists the lane's gates. The gate of a task that waits alone comes last.
func (l Lane) Gates() []Gate {
	gates := l.gates.list()
	if l.aloneTask != "" {
		gates = append(gates, Gate{Kind: ForTask, Name: l.aloneTask})
	}
	return gates
}

// Urgent gives the lane for urgent tasks that pass the same gates.
func (l Lane) Urgent() Lane {
	l.urgent = true
	return l
}

// IsUrgent tells whether the lane comes from Urgent.
func (l Lane) IsUrgent() bool { return l.urgent }

// WaitsAt gives where the lane stands while a gate holds it.
func (l Lane) WaitsAt(gate Gate) Gate {
	if l.urgent && gate.Kind != ForTask {
		return gate.Urgent()
	}
	return gate
}

// Awaiting gives the lane for tasks of l that were refused at a gate which only their HTTP requests use.
func (l Lane) Awaiting(gate Gate) Lane {
	l = l.Plain()
	l.awaited = gate.String()
	return l
}

// Awaited gives the gate that Awaiting added, if it did.
func (l Lane) Awaited() (gate Gate, found bool) {
	if l.awaited == "" {
		return gate, false
	}
	return ParseGate(l.awaited), true
}

// Alone gives a lane, and a gate, for one task of l that waits by itself while l carries on.
func (l Lane) Alone(taskID string) (Lane, Gate) {
	l = l.Plain()
	l.aloneTask = taskID
	// An ID can give the lane the name of one from OfType, and lanes with one name have to be equal.
	return ParseLane(l.String()), Gate{Kind: ForTask, Name: taskID}
}

// OfType gives a lane with the gates of l, for tasks of one type that not every worker knows.
func (l Lane) OfType(taskType string) Lane {
	l = l.Plain()
	l.onlyType = taskType
	return l
}

// Failing gives the lane where the tasks of l wait whose type fails, so that they are not in the way of the rest.
func (l Lane) Failing(taskType string) Lane {
	l = l.Plain()
	l.failingType = taskType
	return l
}

// FailingType gives the type that Failing added, or "".
func (l Lane) FailingType() string { return l.failingType }

// Plain gives the lane without what Awaiting, Alone, OfType or Failing added.
func (l Lane) Plain() Lane { return Lane{gates: l.gates, urgent: l.urgent} }
