package rules

// Type is all that a worker goes by for one type of task, apart from the limits in its rules.
type Type struct {
	// Known means that this worker's handler can run the type. If not, its tasks wait for another worker.
	Known bool
	// Policy is nil if this worker lists the type with neither rules nor a policy.
	Policy *Policy
	Settings
}

// Settings are what can be chosen for a type of task. The zero value has the defaults.
type Settings struct {
	// Once means that a task's call must not be made again if it may have been carried out.
	Once bool
	// Check, if set, may hold or fail a task as a rule can, also in a type that has no limits.
	Check func(payload []byte) error
}
