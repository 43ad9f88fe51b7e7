package queue

// A Notice is a task that a script enqueues when a batch or a schedule's run ends. See lua/notice.lua.
type Notice struct {
	// Task has no payload, and is for the queue of what it follows.
	Task *Encoded
	// Schedule is the name of the schedule, if there is one.
	Schedule string
}

// Fields gives the arguments of keepNotice in lua/notice.lua. n may be nil.
func (n *Notice) Fields() []any {
	if n == nil {
		return nil
	}
	return []any{"noticeID", n.Task.Info.ID, "noticeMessage", n.Task.message, "noticeSchedule", n.Schedule}
}
