// Package outcome names the end of a task whose call may or may not have been carried out.
package outcome

import (
	"errors"
	"strings"
)

// ErrUnknown ends such a task. Wrap it first, as in fmt.Errorf("%w: …", ErrUnknown), so that IsUnknown finds it.
var ErrUnknown = errors.New("outcome unknown")

// IsUnknown tells whether a stored error was ErrUnknown. asynq keeps nothing of an error but its text.
func IsUnknown(stored string) bool { return strings.HasPrefix(stored, ErrUnknown.Error()) }
