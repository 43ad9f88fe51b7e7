// Package outcome names the ends of a task that asynq does not know.
package outcome

import (
	"errors"
	"strings"
)

// ErrUnknown ends such a task. Wrap it first, as in fmt.Errorf("%w: …", ErrUnknown), so that IsUnknown finds it.
var ErrUnknown = errors.New("outcome unknown")

// IsUnknown tells whether a stored error was ErrUnknown. asynq keeps nothing of an error but its text.
func IsUnknown(stored string) bool { return strings.HasPrefix(stored, ErrUnknown.Error()) }

// ErrTaken is wrapped by the error of a call that failed though the API seems to have acted on it, as when its reply is too long to keep.
var ErrTaken = errors.New("the API may have carried out the call")

// MayBeCarriedOut tells whether a stored error was ErrUnknown or ErrTaken. Only a person may send such a call again.
func MayBeCarriedOut(stored string) bool {
	return IsUnknown(stored) || strings.Contains(stored, ErrTaken.Error())
}

// ErrExpired ends a task that has not started in time. Wrap it first, as ErrUnknown.
var ErrExpired = errors.New("expired before it could start")

// IsExpired tells whether a stored error was ErrExpired.
func IsExpired(stored string) bool { return strings.HasPrefix(stored, ErrExpired.Error()) }

// ErrMerged is why a task ends whose place a newer one has taken. That is no failure, so it is never stored.
var ErrMerged = errors.New("merged into a newer task")
