package httptask

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/limit"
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
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConns, transport.MaxIdleConnsPerHost = 0, workerSlots
	transport.MaxResponseHeaderBytes = 1 << 20
	// A redirect would take the client's secret to wherever it points.
	tokenClient := &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	return &Handler{tasks: tasks, transport: transport, log: log, tokenClient: tokenClient}
}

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

// ProcessTask implements asynq.Handler. It keeps the reply as the task's result.
func (h *Handler) ProcessTask(ctx context.Context, task *asynq.Task) error {
	reply, err := h.Call(ctx, task)
	if results := task.ResultWriter(); results != nil && len(reply) > 0 {
		if _, err := results.Write(reply); err != nil {
			id, _ := asynq.GetTaskID(ctx)
			h.log.WarnContext(ctx, "the reply was not kept", "task", id, "error", err)
		}
	}
	return err
}

// Call makes a task's call and gives the whole reply, which the caller keeps. Its error is for asynq.
func (h *Handler) Call(ctx context.Context, task *asynq.Task) ([]byte, error) {
	t, ok := h.tasks[task.Type()]
	if !ok {
		// A worker leaves such a task for another, and does not bring it here.
		return nil, fmt.Errorf("the config has no task type %q", task.Type())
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
	for {
		reply, err := h.send(ctx, t, id, payload)
		if !errors.Is(err, errStale) {
			return reply, err
		}
		if isLimited(ctx) { // the next call needs room of its own
			return nil, waitAlone(ctx, err)
		}
	}
}

func (h *Handler) send(ctx context.Context, t *Task, id string, payload []byte) ([]byte, error) {
	token, err := h.accessToken(ctx, t)
	if err != nil {
		return nil, err
	}
	callCtx, cancel := context.WithTimeoutCause(ctx, t.Timeout, fmt.Errorf("no whole reply within %v", t.Timeout))
	defer cancel()
	req, err := t.request(callCtx, id, payload)
	if err != nil {
		return nil, finalError{err}
	}
	if token != nil {
		req.Header.Set("Authorization", "Bearer "+token.value)
	}
	if refusal := limit.HeldRoute(ctx, req); refusal.Refused() {
		return nil, limitedError(refusal)
	}
	client := http.Client{Transport: h.transport, CheckRedirect: t.checkRedirect}
	sentAt := time.Now()
	resp, err := client.Do(req)
	if badRedirect, ok := errors.AsType[finalError](err); ok {
		limit.CountCall(ctx, resp, time.Since(sentAt))
		return nil, badRedirect
	}
	if err != nil {
		limit.CountCall(ctx, nil, time.Since(sentAt))
		limit.ObserveNoReply(callCtx, req, err, t.hide)
		return nil, t.withoutSecrets(err)
	}
	defer resp.Body.Close()
	if h.isStale(t, id, req, token, resp) {
		limit.CountCall(ctx, resp, time.Since(sentAt))
		return nil, errStale
	}
	if err := t.preload(resp); err != nil {
		limit.CountCall(ctx, nil, time.Since(sentAt))
		limit.ObserveNoReply(callCtx, req, err, t.hide)
		return nil, err
	}
	limit.CountCall(ctx, resp, time.Since(sentAt))
	if err := t.judge(ctx, resp); err != nil {
		return nil, err
	}
	reply, err := t.readBody(resp, t.MaxReply+1)
	if err != nil {
		return nil, err
	}
	if int64(len(reply)) > t.MaxReply {
		h.log.WarnContext(ctx, "the reply is cut at max_reply", "task", id, "bytes", t.MaxReply)
		reply = reply[:t.MaxReply]
	}
	return reply, nil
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
