//go:build unix

package faults

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/e2e/faults/stamp"
	"github.com/sluice/sluice/internal/testkit/redistest"
)

func TestCheckerCatchesALimiterThatAdmitsOneTooMany(t *testing.T) {
	load := mixed(1)
	load.config = strings.Replace(load.config, "tenant: {rate: 8/s}", "tenant: {rate: 9/s}", 1)
	tr := newTrial(t, parallel(t, plainWorker), redisAt(redistest.Real(t).Addr), load)
	tr.start(3)
	// On a starved machine it can take many windows until one is surely too full.
	eventually(patience, func() bool { return evidence{calls: tr.calls()}.checkBound(load.bounds[0]) != nil })
	if err := tr.drain().verdict(); !errors.Is(err, errOver) {
		t.Errorf("the verdict is %v, want %v", err, errOver)
	}
}

// flawless is twenty seconds of a limit of 2/s, in full use.
func flawless() evidence {
	e := evidence{
		bounds:    []bound{{name: "api", keys: []string{"a"}, count: 2, per: time.Second, binds: true}},
		left:      map[string]asynq.TaskState{},
		held:      map[string]bool{},
		faultEnds: []time.Duration{0},
	}
	for i := range 40 {
		at := time.Duration(i) * 500 * time.Millisecond
		e.enqueued = append(e.enqueued, fmt.Sprint(i))
		e.calls = append(e.calls, call{Admission: stamp.Admission{Earliest: at, Latest: at}, task: fmt.Sprint(i), key: "a"})
	}
	return e
}

func TestCheckerJudgesEachPromise(t *testing.T) {
	unrun := func(state asynq.TaskState, held bool) func(*evidence) {
		return func(e *evidence) {
			e.enqueued, e.left["x"], e.held["x"] = append(e.enqueued, "x"), state, held
		}
	}
	oneEarly := func(e *evidence) { e.calls[39].Earliest--; e.calls[39].Latest-- }
	stallInAFault := func(key string, stall time.Duration) func(*evidence) {
		return func(e *evidence) {
			e.bystanders = []bystanders{{keys: []string{key}, during: span{8 * time.Second, 14 * time.Second}}}
			for i := 20; i < len(e.calls); i++ {
				e.calls[i].Earliest += stall
				e.calls[i].Latest += stall
			}
		}
	}
	for name, test := range map[string]struct {
		spoil func(*evidence)
		want  error
	}{
		"flawless":                {func(*evidence) {}, nil},
		"a nanosecond early":      {oneEarly, errOver},
		"frozen after admission":  {func(e *evidence) { e.calls[20].Latest += 3 * time.Second }, nil},
		"over as counts are lost": {func(e *evidence) { oneEarly(e); e.countsLost = []span{{19 * time.Second, 19 * time.Second}} }, nil},
		"over long after a loss":  {func(e *evidence) { oneEarly(e); e.countsLost = []span{{0, time.Second}} }, errOver},
		"idle for six seconds":    {func(e *evidence) { e.faultEnds[0] = -6 * time.Second }, errSlow},
		"at two thirds of it":     {func(e *evidence) { e.bounds[0].count = 3 }, errSlow},
		"a bystander at 93%":      {stallInAFault("a", 500*time.Millisecond), nil},
		"a bystander at 86%":      {stallInAFault("a", time.Second), errHeldUp},
		"stalled, no bystander":   {stallInAFault("b", time.Second), nil},
		"lost":                    {func(e *evidence) { e.calls = e.calls[1:] }, errLost},
		"lost by a dead worker":   {func(e *evidence) { e.calls, e.held["0"] = e.calls[1:], true }, errLost},
		"archived":                {unrun(asynq.TaskStateArchived, true), errArchived},
		"still parked":            {unrun(asynq.TaskStateScheduled, false), errStranded},
		"active with no worker":   {unrun(asynq.TaskStateActive, false), errStranded},
		"held by a dead worker":   {unrun(asynq.TaskStateActive, true), nil},
		"awaiting a retry":        {unrun(asynq.TaskStateRetry, false), errCharged},
		"run as a retry":          {func(e *evidence) { e.calls[3].Retried = 1 }, errCharged},
		"run twice":               {func(e *evidence) { e.calls[1].task = "0" }, errRepeated},
		"reported as failed":      {func(e *evidence) { e.logs = []string{`msg="ErrorHandler called"`} }, errLogged},
	} {
		e := flawless()
		test.spoil(&e)
		if err := e.verdict(); !errors.Is(err, test.want) {
			t.Errorf("%s: the verdict is %v, want %v", name, err, test.want)
		}
	}
}
