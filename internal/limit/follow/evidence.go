package follow

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/internal/limit/ledger"
)

// evidence is how the calls under one limit have gone, as far as this process knows. Successes are weighed here, since Redis
// hears of them only while a breaker counts. Each process sees a fair sample of the fleet's calls. Its times are stamps.
type evidence struct {
	lastStatus atomic.Pointer[int] // of the API's latest refusal or failure

	mu     sync.Mutex
	passed ledger.Success // the latest
	// types has the task types that have failed, by digest.
	types map[uint32]*typeEvidence

	// refusals counts unexplained ones, less a little for each success. recovered counts the keys that then passed.
	refusals    float64
	recovered   int
	refusedKeys []string // the last few
}

type typeEvidence struct {
	failingSince, passedAt int64
	// keys are the first few that the type has been seen with.
	keys []string
}

func (t *typeEvidence) noteKey(key string) {
	if len(t.keys) < keysToWiden && !slices.Contains(t.keys, key) {
		t.keys = append(t.keys, key)
	}
}

const (
	// mostTypes bounds memory where types are made up freely. Further ones are judged by their keys alone.
	mostTypes = 1000
	// The API is taken to limit what keys share once it has refused so many, and then accepted some of them again.
	// A key that it never accepts again has trouble of its own.
	refusalsToWiden, recoveriesToWiden = 8, 3
	// toleratedRefusals is the share of calls that may be refused for no known reason without adding up.
	toleratedRefusals = 0.04
)

// hear takes note of a success, which may be another process's.
func (e *evidence) hear(s ledger.Success) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.hearLocked(s)
}

func (e *evidence) hearLocked(s ledger.Success) {
	if s.Stamp > e.passed.Stamp {
		e.passed = s
	}
	if t := e.types[s.TypeDigest]; t != nil && s.Stamp > t.passedAt {
		t.failingSince, t.passedAt = 0, s.Stamp
	}
}

func (e *evidence) latestSuccess() ledger.Success {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.passed
}

// notePass is for a call of this process. A direct caller's has an empty type.
func (e *evidence) notePass(taskType, key string, stamp int64, afterRefusal bool) {
	success := ledger.Success{Stamp: stamp, TypeDigest: digestOf(taskType), KeyDigest: digestOf(key)}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.hearLocked(success)
	if t := e.types[success.TypeDigest]; t != nil {
		t.noteKey(key)
	}
	if e.refusals = max(e.refusals-toleratedRefusals, 0); e.refusals == 0 {
		e.recovered = 0
	} else if afterRefusal {
		e.recovered++
	}
}

// failureSeen is what went before a failure.
type failureSeen struct {
	passedAt, typePassedAt int64
	// otherTypePassed means that other work has passed since this type began to fail.
	otherTypePassed bool
	// onlyKeyPassed means that the type has been seen with this key alone, which also had the latest success.
	onlyKeyPassed bool
	typeKeys      int
}

func (e *evidence) noteFailure(taskType, key string, stamp int64) failureSeen {
	digest := digestOf(taskType)
	e.mu.Lock()
	defer e.mu.Unlock()
	t := e.types[digest]
	if t == nil {
		if taskType == "" || len(e.types) >= mostTypes {
			return failureSeen{passedAt: e.passed.Stamp}
		}
		t = &typeEvidence{}
		e.types[digest] = t
	}
	if t.failingSince == 0 {
		t.failingSince = stamp
	}
	t.noteKey(key)
	otherTypePassed := e.passed.TypeDigest != digest && failedBefore(t.failingSince, e.passed.Stamp)
	onlyKeyPassed := len(t.keys) == 1 && e.passed.KeyDigest == digestOf(key)
	return failureSeen{e.passed.Stamp, t.passedAt, otherTypePassed, onlyKeyPassed, len(t.keys)}
}

// noteRefusal is for a refusal that its key's own calls do not explain. It tells whether the trouble is with what the keys share.
func (e *evidence) noteRefusal(key string) (isShared bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !slices.Contains(e.refusedKeys, key) {
		e.refusedKeys = append(e.refusedKeys[max(len(e.refusedKeys)-refusalsToWiden+1, 0):], key)
		e.refusals = min(e.refusals+1, 2*refusalsToWiden)
	}
	return e.refusals >= refusalsToWiden && e.recovered >= recoveriesToWiden
}

func (e *evidence) isFailing(taskType string) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	t := e.types[digestOf(taskType)]
	return t != nil && t.failingSince > 0
}
