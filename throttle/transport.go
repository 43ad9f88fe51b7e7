package throttle

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/limit/follow"
	"github.com/sluice/sluice/internal/resend"
)

const defaultWaitInTask = 2 * time.Second

// Transport is an [http.RoundTripper] that waits for room before each request,
// and shows each reply to [Permit.Observe]. A pushback pauses its key, and the
// reply is returned as it came: Transport never sends a request twice. If Base
// does, as net/http may on a dead connection, each one waits for room of its own. A
// concurrency slot is held until the reply's body is closed.
//
// Inside a limited task, requests first use up the task's own admission, and
// all share its slots. One that finds no room, or its key paused, waits up to
// MaxWait and then fails with a [*LimitedError]. If the handler fails after that,
// or after a pushback, the task is deferred and later runs again from its start.
// The request must carry the handler's context. The task also follows what its
// last reply says about retries, even if an SDK hides that; see [Reply].
//
// A request with a pool ([Need.AnyOf]) has its member by the time that it reaches Base,
// which can ask [Key] and set the host and the credentials. In a task it gets the task's member.
type Transport struct {
	// Limiter is required.
	Limiter *Limiter
	// Needs gives a request's limits; with none it is not limited. Inside a
	// limited task Needs may be nil, which repeats the task's own.
	Needs func(*http.Request) ([]Need, error)
	// Base defaults to [http.DefaultTransport].
	Base http.RoundTripper
	// MaxWait bounds the wait for room. The default is 2 s inside a limited
	// task, and elsewhere as long as the request's context allows.
	MaxWait time.Duration
}

// Key gives the member of its pool that a request was admitted at, from the context that
// the request has in a [Transport]'s Base. It gives "" for a request with no pool.
func Key(ctx context.Context) string { return admit.MemberOf(ctx) }

// RoundTrip implements [http.RoundTripper].
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	admission, err := t.admit(req, "")
	if err != nil {
		if req.Body != nil {
			_ = req.Body.Close() // as a RoundTripper must
		}
		return nil, err
	}
	base := t.Base
	if base == nil {
		base = http.DefaultTransport
	}
	sentAt := time.Now()
	var mu sync.Mutex // a Base may send copies of a request side by side
	var refused error
	ctx, member := req.Context(), admission.Member()
	if member != "" {
		ctx = admit.WithMember(ctx, member)
	}
	ctx, release := resend.Guard(ctx, func() error {
		mu.Lock()
		defer mu.Unlock()
		t.Limiter.core().CountCall(req.Context(), &admission, nil, time.Since(sentAt))
		admission.Done()
		admission, refused = t.admit(req, member)
		sentAt = time.Now()
		return refused
	})
	resp, err := base.RoundTrip(req.WithContext(ctx))
	mu.Lock()
	defer mu.Unlock()
	done := sync.OnceFunc(func() {
		admission.Done()
		release()
	})
	if err != nil && refused != nil {
		done()
		return nil, refused
	}
	t.Limiter.core().CountCall(req.Context(), &admission, resp, time.Since(sentAt))
	if err != nil {
		admission.Made(req.Context()).ReportNoReply(req.Context(), req, err, nil)
		done()
		return nil, err
	}
	if resp.Request == nil || resp.Request.Context() == ctx { // a hand-written Base may leave it out
		resp.Request = req
	}
	admission.Made(req.Context()).Report(req.Context(), resp, follow.ReplyOptions{ViaTransport: true, Hide: follow.HideOf(ctx)})
	if resp.Body == nil || resp.Body == http.NoBody || resp.StatusCode == http.StatusSwitchingProtocols {
		done()
	} else {
		resp.Body = &slotBody{resp.Body, done}
	}
	return resp, nil
}

// admit is given the member if the request has gone to one already.
func (t *Transport) admit(req *http.Request, member string) (admit.Admission, error) {
	task := admit.FromContext(req.Context())
	needs, err := t.needsOf(req, task)
	if err != nil || len(needs) == 0 {
		return admit.Admission{}, err
	}
	maxWait := t.MaxWait
	if task != nil {
		maxWait = cmp.Or(maxWait, defaultWaitInTask)
	}
	var giveUp time.Time
	if maxWait > 0 {
		giveUp = time.Now().Add(maxWait)
	}
	if member != "" {
		needs = limit.WithMember(needs, member)
	}
	for l := t.Limiter.core(); ; {
		if refusal, err := l.AwaitRoute(req.Context(), needs, req, giveUp); refusal.Refused() {
			return admit.Admission{}, errorOf(refusal, err)
		}
		admission, refusal, err := l.AdmitRequest(req.Context(), needs, giveUp)
		if member := admission.Member(); member != "" {
			needs = limit.WithMember(needs, member)
		}
		// The admission may be the first that this process hears of a spent route.
		if !admission.Admitted() || !l.SpentRoute(needs, req).Refused() {
			return admission, errorOf(refusal, err)
		}
		admission.Cancel()
	}
}

func (t *Transport) needsOf(req *http.Request, task *admit.Admission) ([]limit.Need, error) {
	switch {
	case t.Limiter == nil:
		return nil, errors.New("throttle: the Transport has no Limiter")
	case t.Needs != nil:
		needs, err := t.Needs(req)
		if err != nil {
			return nil, err
		}
		return appendNeeds(nil, needs)
	case task == nil:
		return nil, errors.New("throttle: the Transport has no Needs, and the request does not carry a limited task's context")
	}
	return task.Needs(), nil
}

// slotBody frees a request's slots when its reply has been read or closed.
type slotBody struct {
	io.ReadCloser
	done func()
}

func (b *slotBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil {
		b.done()
	}
	return n, err
}

func (b *slotBody) Close() error {
	defer b.done()
	return b.ReadCloser.Close()
}
