package httptask

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/dispatch"
	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/rules"
	"github.com/sluice/sluice/internal/table"
	"github.com/sluice/sluice/worker"
)

// A Handler makes the calls of a set of task types. Unlike asynq's ServeMux it
// matches types exactly: a type that only began like one would run unlimited.
type Handler struct {
	tasks     map[string]*Task
	transport *http.Transport
	log       *slog.Logger

	tokenClient  *http.Client
	unauthorized taskCounts
}

// NewHandler returns a handler that keeps a connection open for each worker slot.
func NewHandler(tasks map[string]*Task, workerSlots int, log *slog.Logger) *Handler {
	transport := NewTransport(workerSlots)
	// A redirect would take the client's secret to wherever it points.
	tokenClient := &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	return &Handler{tasks: tasks, transport: transport, log: log, tokenClient: tokenClient}
}

// A Dialer opens a connection, as [net.Dialer.DialContext] does.
type Dialer func(ctx context.Context, network, address string) (net.Conn, error)

// DialWith sends every call over connections from dial, and through no proxy. It must come before the first call.
func (h *Handler) DialWith(dial Dialer) { h.transport.DialContext, h.transport.Proxy = dial, nil }

// Close waits for any refresh token that is being replaced, and closes the connections that are not in use.
func (h *Handler) Close() {
	h.AwaitTokens()
	h.transport.CloseIdleConnections()
}

// AwaitTokens waits for any refresh token that is being replaced.
func (h *Handler) AwaitTokens() {
	for _, t := range h.tasks {
		if t.OAuth2 != nil && len(t.OAuth2.RefreshToken) > 0 {
			t.OAuth2.await()
		}
	}
}

// IDHeader names an asynq header. In a task that has it, its value is {{task.id}}.
const IDHeader = "sluice-call-id"

// RequestHeader names an asynq header. A task that has it is sent only while its type asks for the request that has this hash.
const RequestHeader = "sluice-request"

// Settings gives what a worker has to know of each type.
func (h *Handler) Settings() map[string]rules.Settings {
	settings := map[string]rules.Settings{}
	for taskType, t := range h.tasks {
		own := rules.Settings{Once: !t.IsRepeatable()}
		if t.Lookup != nil {
			own.Check = t.CheckRow
		}
		settings[taskType] = own
	}
	return settings
}

// ProcessTask implements asynq.Handler for a worker.Server. A task with a retention gets the reply as its result.
func (h *Handler) ProcessTask(ctx context.Context, task *asynq.Task) error {
	reply, err := h.Call(ctx, task)
	if err != nil {
		return err
	}
	if err := dispatch.FromContext(ctx).KeepAnswer(reply); err != nil {
		return h.tasks[task.Type()].inDoubt(fmt.Errorf("the reply could not be stored: %w", err))
	}
	return nil
}

// Call makes a task's call and gives the whole reply, which the caller keeps. Its error is for asynq.
func (h *Handler) Call(ctx context.Context, task *asynq.Task) ([]byte, error) {
	t, ok := h.tasks[task.Type()]
	if !ok {
		// A worker leaves such a task for another, and does not bring it here.
		return nil, fmt.Errorf("the config has no task type %q", task.Type())
	}
	if err := t.checkIdentity(task.Headers()[RequestHeader], task.Payload()); err != nil {
		return nil, finalError{err}
	}
	id, _ := asynq.GetTaskID(ctx)
	reply, err := h.call(ctx, t, cmp.Or(task.Headers()[IDHeader], id), task.Payload())
	if err != nil {
		return nil, err
	}
	// The call has been made: what fails from here on must not repeat it.
	for _, l := range t.Limits {
		if err := settle(ctx, l, reply); err != nil {
			h.log.WarnContext(ctx, "the estimated cost stands", "task", id, "limit", l.Name, "error", err)
		}
	}
	return reply, nil
}

// call returns the body of a successful reply.
func (h *Handler) call(ctx context.Context, t *Task, id string, payload []byte) ([]byte, error) {
	v := values{payload: payload, id: id, member: worker.Key(ctx), hasLookup: t.Lookup != nil}
	for {
		var err error
		if v.row, err = t.rowFor(v); errors.Is(err, table.ErrNoRow) {
			return nil, worker.Snooze(time.Second) // the row went after the task was admitted
		} else if err != nil {
			return nil, finalError{err}
		}
		reply, err := h.send(ctx, t.withRow(v), v)
		if err == nil {
			return t.withoutCredentials(reply, v.row), nil
		}
		if !errors.Is(err, errStale) {
			return nil, err
		}
		if isLimited(ctx) { // the next call needs room of its own
			return nil, waitAlone(ctx, err)
		}
	}
}

func (h *Handler) send(ctx context.Context, t *Task, v values) ([]byte, error) {
	token, err := h.accessToken(ctx, t)
	if err != nil {
		return nil, err
	}
	ctx, cancel := t.callContext(ctx)
	defer cancel()
	req, err := t.request(ctx, v)
	if err != nil {
		return nil, finalError{err}
	}
	if token != nil {
		req.Header.Set("Authorization", "Bearer "+token.value)
	}
	if refusal := admit.FromContext(ctx).Task().HeldRoute(ctx, req); refusal.Refused() {
		return nil, limitedError(refusal)
	}
	first, detoured := req, false
	for redirects := 0; ; redirects++ {
		// A request that has left its origin has no credentials.
		atHome := redirects == 0 || len(req.Header) > 0
		if atHome {
			if err := t.sign(req, v); err != nil {
				return nil, err // a secret file may yet be put right
			}
		}
		x := t.roundTrip(h.transport, req)
		if x.resp != nil && atHome && h.isStale(t, v, first, token, x.resp) {
			return nil, errStale
		}
		t.observe(req, &x)
		if !x.isRedirect() {
			if detoured {
				x.misdirected = t.checkDetour(first, req, x)
			}
			return x.body, t.decide(x)
		}
		detoured = detoured || !isPermanent(x.resp.StatusCode)
		if req, x.misdirected = t.follow(first, req, x.resp, redirects); x.misdirected != nil {
			return nil, t.decide(x)
		}
		if err := admitFurther(ctx); err != nil {
			return nil, err
		}
	}
}

// callContext bounds a call by its timeout and by the task's deadline. A call that cannot be repeated
// goes on when asynq merely gives the task up, as it does when Redis is away, so that its answer is not lost.
func (t *Task) callContext(task context.Context) (context.Context, context.CancelFunc) {
	ctx, deadline := task, time.Now().Add(t.Timeout)
	cause := fmt.Errorf("no whole reply within %v, the task's timeout", t.Timeout)
	if end, bounded := task.Deadline(); bounded && end.Before(deadline) {
		deadline, cause = end, errors.New("no whole reply by the deadline or timeout that the task was enqueued with")
	}
	if !t.IsRepeatable() && task.Err() == nil {
		ctx = context.WithoutCancel(task)
	}
	return context.WithDeadlineCause(ctx, deadline, cause)
}

func settle(ctx context.Context, l Limit, reply []byte) error {
	if l.Settle == "" {
		return nil
	}
	cost, err := countField(reply, l.Settle)
	if err != nil {
		return fmt.Errorf("the reply's %w", err)
	}
	return worker.Settle(ctx, l.Name, cost)
}
