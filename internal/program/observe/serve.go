package observe

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/sluice/sluice/internal/supported"
)

const readyTimeout = 2 * time.Second

// Site is what the program serves. Dashboard and Metrics may be nil.
type Site struct {
	// Token guards all but the probes and Metrics. With none, the rest is served only on loopback.
	Token     string
	Dashboard http.Handler
	Metrics   http.Handler
	// Ready tells why the process cannot work at present, if it cannot.
	Ready func(context.Context) error
}

func (s Site) handler(onLoopback bool) http.Handler {
	private := http.NewServeMux()
	if s.Dashboard != nil {
		private.Handle("/{$}", s.Dashboard)
	}
	mux := http.NewServeMux()
	mux.Handle("/", guard(private, s.Token, onLoopback))
	if s.Metrics != nil {
		mux.Handle("GET /metrics", s.Metrics)
	}
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "ok\n")
	})
	// A Redis client may overrun its context, so the deadline is kept from outside.
	mux.Handle("GET /readyz", http.TimeoutHandler(http.HandlerFunc(s.ready), readyTimeout, "not ready\n"))
	return mux
}

func (s Site) ready(w http.ResponseWriter, r *http.Request) {
	err := s.Ready(r.Context())
	if errors.Is(err, supported.ErrReadOnly) {
		http.Error(w, "not ready: "+supported.ErrReadOnly.Error(), http.StatusServiceUnavailable)
		return
	}
	if err != nil {
		// Hide the cause: it may name hosts and users, and this endpoint has no password.
		slog.DebugContext(r.Context(), "not ready", "error", err)
		http.Error(w, "not ready", http.StatusServiceUnavailable)
		return
	}
	_, _ = io.WriteString(w, "ok\n")
}

// Server is a Site being served.
type Server struct {
	addr   *net.TCPAddr
	server *http.Server
	done   chan struct{}
}

// Serve listens on addr and serves the site in the background, until Close.
func Serve(addr string, site Site) (*Server, error) {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", addr)
	if err != nil {
		return nil, err
	}
	bound := listener.Addr().(*net.TCPAddr)
	s := &Server{
		addr: bound,
		done: make(chan struct{}),
		server: &http.Server{
			Handler:     site.handler(bound.IP.IsLoopback()),
			ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute,
			MaxHeaderBytes: 64 << 10,
		},
	}
	go func() {
		defer close(s.done)
		if err := s.server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			slog.Error("the HTTP server stopped", "error", err)
		}
	}()
	return s, nil
}

// Addr is the address listened on, with the port filled in.
func (s *Server) Addr() string { return s.addr.String() }

// OnLoopback tells whether only this machine can connect.
func (s *Server) OnLoopback() bool { return s.addr.IP.IsLoopback() }

// Close stops serving at once; a request that is cut can be made again.
func (s *Server) Close() error {
	err := s.server.Close()
	<-s.done
	return err
}
