package sim

import (
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"time"
)

const (
	// callTimeout is how long a caller waits for an API that hangs.
	callTimeout = 5 * time.Second
	// errorTakes is how long the API takes to refuse or fail a call.
	errorTakes = 5 * time.Millisecond
)

// mockAPI answers calls as the scenario says. The history's lock guards it.
type mockAPI struct {
	API
	history *History
	// accepted has the calls of the last second, by tenant if the API counts them apart.
	accepted map[int][]time.Duration
}

// An answer is what the API has decided to do with a call.
type answer struct {
	reply Reply
	// wait is for Retry-After, if the API names waits.
	wait time.Duration
	// drags is the time that a [Trouble] adds to the call.
	drags  time.Duration
	locked bool
}

// serve takes as long as the call does. It gives nil for a call that got no reply.
// A call stops dragging on when the scenario ends, so that its worker can shut down.
func (a *mockAPI) serve(call *Call, ended <-chan struct{}) *http.Response {
	time.Sleep(rand.N(a.Jitter + 1))
	var ans answer
	a.history.record(func(now time.Duration) { ans = a.decide(call, now) })

	resp := &http.Response{Header: http.Header{}, Body: http.NoBody}
	takes := errorTakes
	switch ans.reply {
	case Accepted:
		resp.StatusCode, takes = http.StatusOK, call.Job.Type.Takes
	case Refused:
		resp.StatusCode = http.StatusTooManyRequests
	case Crashed:
		resp.StatusCode = http.StatusInternalServerError
	case Failed:
		resp.StatusCode = http.StatusBadGateway
	case Hung:
		resp, takes = nil, callTimeout
	}
	if !a.NamesWait {
		ans.wait = 0
	}
	if ans.wait > 0 {
		resp.Header.Set("Retry-After", strconv.Itoa(int(ans.wait.Seconds())))
	}
	if ans.locked {
		resp.Body = io.NopCloser(strings.NewReader(`{"error": {"code": "lock_timeout"}}`))
	}
	if ans.drags > 0 {
		select {
		case <-time.After(ans.drags):
		case <-ended:
		}
	}
	time.Sleep(takes)
	a.history.record(func(now time.Duration) { call.Replied, call.Reply, call.Wait = now, ans.reply, ans.wait })
	return resp
}

func (a *mockAPI) decide(call *Call, now time.Duration) answer {
	job := call.Job
	for _, trouble := range a.Troubles {
		if trouble.span().has(now) && trouble.hitsCall(call) && (!trouble.Once || len(job.Calls) == 1) {
			return answer{reply: trouble.Reply, wait: trouble.waitAt(now), drags: trouble.Drags, locked: trouble.Locked}
		}
	}
	if a.Allows == 0 || len(job.Type.Needs) == 0 {
		return answer{reply: Accepted}
	}
	account := a.accountOf(job)
	recent := a.accepted[account]
	for len(recent) > 0 && now-recent[0] >= time.Second {
		recent = recent[1:]
	}
	if len(recent) >= a.Allows {
		return answer{reply: Refused, wait: time.Second}
	}
	a.accepted[account] = append(recent, now)
	return answer{reply: Accepted}
}

// accountOf tells which of the API's own counts a job's calls go to.
func (a API) accountOf(job *Job) int {
	if a.PerTenant {
		return job.Tenant
	}
	return 0
}
