package sim

import (
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"
)

const (
	// callTimeout is how long a caller waits for an API that hangs.
	callTimeout = 5 * time.Second
	// errorTakes is how long the API takes to refuse or fail a call.
	errorTakes = 5 * time.Millisecond
	// troubleWait is the Retry-After of a refusal that is a [Trouble].
	troubleWait = 2 * time.Second
)

// mockAPI answers calls as the scenario says. The history's lock guards it.
type mockAPI struct {
	API
	history *History
	// accepted has the calls of the last second, by tenant if the API counts them apart.
	accepted map[int][]time.Duration
}

// serve takes as long as the call does. It gives nil for a call that got no reply.
func (a *mockAPI) serve(call *Call) *http.Response {
	time.Sleep(rand.N(a.Jitter + 1))
	var reply Reply
	var wait time.Duration
	a.history.record(func(now time.Duration) { reply, wait = a.decide(call.Job, now) })

	resp := &http.Response{Header: http.Header{}, Body: http.NoBody}
	takes := errorTakes
	switch reply {
	case Accepted:
		resp.StatusCode, takes = http.StatusOK, call.Job.Type.Takes
	case Refused:
		resp.StatusCode = http.StatusTooManyRequests
	case Failed:
		resp.StatusCode = http.StatusBadGateway
	case Hung:
		resp, takes = nil, callTimeout
	}
	if !a.NamesWait {
		wait = 0
	}
	if wait > 0 {
		resp.Header.Set("Retry-After", strconv.Itoa(int(wait.Seconds())))
	}
	time.Sleep(takes)
	a.history.record(func(now time.Duration) { call.Replied, call.Reply, call.Wait = now, reply, wait })
	return resp
}

func (a *mockAPI) decide(job *Job, now time.Duration) (_ Reply, wait time.Duration) {
	for _, trouble := range a.Troubles {
		if trouble.span().has(now) && trouble.hits(job) {
			if trouble.Reply == Refused {
				wait = troubleWait
			}
			return trouble.Reply, wait
		}
	}
	if a.Allows == 0 || len(job.Type.Needs) == 0 {
		return Accepted, 0
	}
	account := a.accountOf(job)
	recent := a.accepted[account]
	for len(recent) > 0 && now-recent[0] >= time.Second {
		recent = recent[1:]
	}
	if len(recent) >= a.Allows {
		return Refused, time.Second
	}
	a.accepted[account] = append(recent, now)
	return Accepted, 0
}

// accountOf tells which of the API's own counts a job's calls go to.
func (a API) accountOf(job *Job) int {
	if a.PerTenant {
		return job.Tenant
	}
	return 0
}
