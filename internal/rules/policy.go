package rules

import (
	"time"

	"github.com/hibiken/asynq"
)

// Policy is a scheduler.Policy that has been checked.
type Policy struct {
	// Name is the type or pattern that it is listed under.
	Name           string
	Expire         time.Duration
	Merge, Ordered func(*asynq.Task) (string, error)
}

// Policies are by name.
type Policies map[string]Policy
