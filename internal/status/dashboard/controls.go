package dashboard

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"mime"
	"net/http"
	"time"

	"github.com/sluice/sluice/internal/status/report"
	"github.com/sluice/sluice/throttle"
)

const (
	actTimeout = 25 * time.Second
	// maxRequestBytes has room for the IDs of a whole listing.
	maxRequestBytes = 8 << 20
)

// Controls let the page act.
type Controls struct {
	// Authorize tells whether a request may act, and names its user for the log.
	Authorize func(*http.Request) (user string, ok bool)
	Limiter   *throttle.Limiter
	Tasks     Tasks
	Logger    *slog.Logger
}

// Tasks finds and changes the tasks that fit a filter.
type Tasks interface {
	List(context.Context, TaskFilter) iter.Seq2[report.ListedTask, error]
	Retry(context.Context, TaskFilter) (int64, error)
	Drop(context.Context, TaskFilter) (int64, error)
}

// A TaskFilter chooses tasks. A task must fit each field that is set.
type TaskFilter struct {
	State, Type, Queue, Limit, Key string
	IDs                            []string
}

type limitsOnlyKey struct{}

// LimitsOnly keeps a dashboard from listing, retrying and dropping tasks. It is for
// the batch command, whose journal has the last word on each of its tasks.
func LimitsOnly(dashboard http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		dashboard.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), limitsOnlyKey{}, true)))
	})
}

func isLimitsOnly(ctx context.Context) bool { return ctx.Value(limitsOnlyKey{}) != nil }

// offered tells the page which buttons to draw. Each request that they make is authorised again.
func (c *Controls) offered(r *http.Request) string {
	if c == nil {
		return ""
	}
	switch _, ok := c.Authorize(r); {
	case !ok:
		return ""
	case isLimitsOnly(r.Context()):
		return "limits"
	}
	return "limits tasks"
}

func (c *Controls) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	log := c.Logger.With("from", r.RemoteAddr)
	if forwarded := r.Header.Get("X-Forwarded-For"); forwarded != "" {
		log = log.With("forwarded_for", clip(forwarded))
	}
	refuse := func(code int, err error) {
		log.WarnContext(r.Context(), "dashboard request refused", "error", clip(err.Error()))
		respond(w, code, reply{Error: err.Error()})
	}
	if err := checkOrigin(r); err != nil {
		refuse(http.StatusForbidden, err)
		return
	}
	user, ok := c.Authorize(r)
	if user != "" {
		log = log.With("user", clip(user))
	}
	if !ok {
		refuse(http.StatusForbidden, errors.New("you may not act here; if you were signed out, reload the page"))
		return
	}
	var req request
	body := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequestBytes))
	body.DisallowUnknownFields() // a misspelt key must not mean every key
	if err := body.Decode(&req); err != nil {
		refuse(http.StatusBadRequest, fmt.Errorf("the request cannot be read: %w", err))
		return
	}

	ctx := r.Context()
	if req.changes() {
		ctx = context.WithoutCancel(ctx) // a page that closes does not leave a change half made
	}
	ctx, cancel := context.WithTimeout(ctx, actTimeout)
	defer cancel()
	answer, err := c.do(ctx, req)
	if req.changes() {
		logAction(ctx, log, req, answer, err)
	}
	code := http.StatusOK
	if err != nil {
		code, answer.Error = http.StatusUnprocessableEntity, err.Error()
	}
	respond(w, code, answer)
}

// checkOrigin refuses what another site has a browser send, since the browser adds its password or cookies.
func checkOrigin(r *http.Request) error {
	if new(http.CrossOriginProtection).Check(r) != nil {
		return errors.New("the request comes from another site, or through a proxy that changes its Host header")
	}
	// No form can send this type, which also protects a browser that does not name the origin.
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind != "application/json" {
		return errors.New("the request's Content-Type must be application/json")
	}
	return nil
}

func respond(w http.ResponseWriter, code int, answer reply) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(answer) // the page has gone
}

// logAction writes a warning even for a success, so that a quiet log still shows who changed what.
func logAction(ctx context.Context, log *slog.Logger, req request, answer reply, err error) {
	attrs := []any{"action", clip(string(req.Action)), "limit", clip(req.Limit), "key", clip(req.Key)}
	switch req.Action {
	case pause:
		attrs = append(attrs, "for", clip(req.For))
	case set:
		attrs = append(attrs, "rates", clip(fmt.Sprint(req.Rates)), "concurrency", req.Concurrency)
	case retry, drop:
		attrs = append(attrs, "state", clip(req.State), "type", clip(req.Type), "asked", len(req.IDs), "changed", answer.Changed)
		if len(req.IDs) == 1 {
			attrs = append(attrs, "id", clip(req.IDs[0]), "queue", clip(req.Queue))
		}
	}
	if err != nil {
		attrs = append(attrs, "result", "failed", "error", clip(err.Error()))
	} else {
		attrs = append(attrs, "result", "done")
	}
	log.WarnContext(ctx, "dashboard action", attrs...)
}

// clip bounds text from outside, and keeps any key whole.
func clip(text string) string { return fmt.Sprintf("%.*s", throttle.MaxKeyBytes, text) }
