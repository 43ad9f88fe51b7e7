package queue

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/url"
	"time"
)

// A task's terms are what its type's policy keeps with it in Redis. lua/policy.lua acts on them.

// An Expiry says when a waiting task ends. Its times are µs on the shared clock.
type Expiry struct {
	// Since is when the task was first due, or [Never] once it has saved a checkpoint.
	Since int64
	// At is 0 if the task does not expire.
	At int64
}

// Never is later than any time, and still exact in Lua.
const Never int64 = 9e15

// A Membership puts a task in a sequence, whose tasks run one at a time and in order.
type Membership struct {
	Sequence string
	// Twin is the same for the tasks of a sequence that merge. It is empty for a task that does not.
	Twin string
	// Retention is how long the task is kept if it is merged into a newer one.
	Retention time.Duration
}

// SequenceName gives the name of a policy's sequence for some values. heldLaneOf in lua/codec.lua reads it.
func SequenceName(policy string, values ...string) string {
	return url.QueryEscape(policy) + ":" + Digest(values...)
}

// Digest stands for values of any length, and keeps them out of Redis's keys.
func Digest(values ...string) string {
	const keptBytes = 16
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", values))
	return base64.RawURLEncoding.EncodeToString(sum[:keptBytes])
}
