// Package proxy forwards the calls of programs in any language to an API, under the limits that the tasks use.
//
// A request passes through an [httputil.ReverseProxy] and then a [throttle.Transport], which waits for room and
// follows the API's replies. Only after that is its pool's member known, so it is [call.send] that addresses it.
package proxy

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/sluice/sluice/internal/limit/follow"
	"github.com/sluice/sluice/internal/problem"
	"github.com/sluice/sluice/internal/program/httptask"
	"github.com/sluice/sluice/internal/table"
	"github.com/sluice/sluice/throttle"
)

const (
	// Prefix starts each path that the proxy serves.
	Prefix = "/proxy/"

	idleConnections = 1024
	// replyTimeout is how long an API may take to begin its reply. The rest may take any time.
	replyTimeout = 10 * time.Minute
)

// Config is what a Handler keeps for its whole life.
type Config struct {
	Limiter *throttle.Limiter
	// Token is kept from the APIs. The Handler does not ask for it.
	Token string
	Log   *slog.Logger
	// OnSpend, if set, is told of tokens before their call is made, and of what settling changes.
	// at is when the call was admitted, on the shared clock. After an error the call is not made.
	OnSpend func(at time.Time, need throttle.Need) error
}

// A Handler serves the routes under [Prefix]. It is safe for concurrent use.
type Handler struct {
	Config
	routes    atomic.Pointer[map[string]*Route]
	transport *http.Transport
	buffers   bufferPool
	lines     lines

	mu       sync.Mutex
	closed   bool
	settling sync.WaitGroup

	stopping context.Context
	stop     context.CancelFunc

	unsettledLog, failureLog rate.Sometimes
}

// New returns a handler for some routes, by name.
func New(cfg Config, routes map[string]*Route) *Handler {
	h := &Handler{Config: cfg, transport: httptask.NewTransport(idleConnections)}
	h.transport.ResponseHeaderTimeout = replyTimeout
	h.lines.byName = map[string]*line{}
	h.unsettledLog.Interval, h.failureLog.Interval = time.Minute, time.Minute
	h.stopping, h.stop = context.WithCancel(context.Background())
	h.SetRoutes(routes)
	return h
}

// SetRoutes replaces the routes. Requests in progress keep theirs.
func (h *Handler) SetRoutes(routes map[string]*Route) { h.routes.Store(&routes) }

// Stop turns away the requests that wait for room, now and from now on. Those that have been sent go on.
func (h *Handler) Stop() { h.stop() }

// Close waits for the costs that are being settled. A request that ends later keeps its estimate.
func (h *Handler) Close() {
	h.stop()
	h.mu.Lock()
	h.closed = true
	h.mu.Unlock()
	h.settling.Wait()
	h.transport.CloseIdleConnections()
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithCancelCause(r.Context())
	defer cancel(nil)
	c := &call{Handler: h, ctx: ctx, cancel: cancel}
	if refused := c.read(r); refused != nil {
		c.refuse(w, refused)
		return
	}
	c.startWaiting()
	defer c.stopWaiting()
	if err := c.awaitFront(); err != nil {
		c.refuse(w, c.explain(err))
		return
	}
	c.forward(w, r)
}

func (c *call) forward(w http.ResponseWriter, r *http.Request) {
	ctx := follow.WithHide(c.ctx, c.hide)
	if c.route.settles() {
		ctx, c.settle = throttle.WithSettle(ctx)
	}
	forwarder := httputil.ReverseProxy{
		Rewrite: c.rewrite,
		Transport: &throttle.Transport{
			Limiter: c.Limiter,
			Needs:   func(*http.Request) ([]throttle.Need, error) { return c.needs, nil },
			Base:    roundTripFunc(c.send),
			MaxWait: max(c.timeLeft(), 1), // zero would mean no bound
		},
		ModifyResponse: c.prepareReply,
		ErrorHandler:   func(w http.ResponseWriter, _ *http.Request, err error) { c.refuse(w, c.explain(err)) },
		ErrorLog:       quiet, // its errors may quote secrets
		BufferPool:     &c.buffers,
	}
	forwarder.ServeHTTP(w, r.WithContext(ctx))
}

var quiet = slog.NewLogLogger(slog.DiscardHandler, slog.LevelDebug)

// A call is one request on its way through the proxy.
type call struct {
	*Handler
	// ctx ends when the client leaves, or with a [*problem.Problem] as its cause.
	ctx    context.Context
	cancel context.CancelCauseFunc

	name  string
	route *Route
	// path is what follows the route's name, and query the client's. Both are still escaped.
	path, query string
	tokenAsKey  bool // the client sent X-Api-Key
	body        *requestBody
	source      httptask.Source
	needs       []throttle.Need
	wait        wait
	settle      throttle.SettleFunc

	// to is for the pool's first member until the call is admitted, and then for its own.
	to         httptask.Destination
	member     string
	admittedAt time.Time
}

// read finds out where the request goes and what it needs.
func (c *call) read(r *http.Request) (refused *problem.Problem) {
	c.body = &requestBody{rest: r.Body, length: r.ContentLength, cancel: c.cancel}
	rest := strings.TrimPrefix(escapedPath(r.URL), Prefix)
	c.name, _, _ = strings.Cut(rest, "/")
	if c.route = (*c.routes.Load())[c.name]; c.route == nil {
		return &problem.Problem{Status: http.StatusNotFound, Detail: "the config has no proxy by the name that follows " + Prefix}
	}
	if r.Method == http.MethodConnect || r.Method == http.MethodTrace {
		return &problem.Problem{Status: http.StatusNotImplemented, Detail: "the proxy does not forward " + r.Method}
	}
	c.path, c.query, c.tokenAsKey = rest[len(c.name):], r.URL.RawQuery, c.hasToken(r.Header.Get("X-Api-Key"))
	if leavesBase(c.path) {
		return badRequest("the path has a .. segment, and the proxy reaches only what lies under its url")
	}
	if c.hasToken(r.URL.Path) {
		return badRequest("the path holds Sluice's token, which is never sent on")
	}
	if refused := c.body.load(c.route); refused != nil {
		return refused
	}
	c.source = sourceOf(r.Header, c.body.start)
	var err error
	if c.needs, err = c.route.needs(c.source); err != nil {
		return badRequest(err.Error())
	}
	if pool := c.route.Pool(); len(pool) > 0 {
		c.member = pool[0]
	}
	return c.address(c.member)
}

func (c *call) address(member string) *problem.Problem {
	to, err := c.route.destination(member, c.source)
	if errors.Is(err, table.ErrNoRow) {
		return &problem.Problem{Status: http.StatusUnprocessableEntity, Detail: err.Error()}
	} else if err != nil {
		return badRequest(err.Error())
	}
	c.to, c.member = to, member
	return nil
}

func (c *call) hasToken(text string) bool { return c.Token != "" && strings.Contains(text, c.Token) }

// refuse answers in Sluice's own name.
func (c *call) refuse(w http.ResponseWriter, p *problem.Problem) {
	if !c.body.isWhole { // or the server would read on before it answers
		w.Header().Set("Connection", "close")
	}
	p.WriteForSDK(w)
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

type bufferPool struct{ pool sync.Pool }

type buffer [16 << 10]byte

func (p *bufferPool) Get() []byte {
	if b, ok := p.pool.Get().(*buffer); ok {
		return b[:]
	}
	return new(buffer)[:]
}

func (p *bufferPool) Put(b []byte) { p.pool.Put((*buffer)(b)) }
