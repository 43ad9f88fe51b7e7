package throttle

// Mode says whether a limit holds calls.
type Mode string

const (
	// Enforce is the default.
	Enforce Mode = "enforce"
	// Observe admits every call, even while Redis is away, and counts as Enforce does. So what was
	// spent still counts once the limit is enforced. The status of package worker's Inspector tells what it would have held.
	Observe Mode = "observe"
)
