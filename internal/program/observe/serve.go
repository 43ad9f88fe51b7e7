package observe

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/supported"
	"github.com/sluice/sluice/internal/token"
)

const (
	readyTimeout = 2 * time.Second
	readTimeout  = 10 * time.Second
	writeTimeout = 30 * time.Second
)

// Site is what the program serves. Any handler may be nil.
type Site struct {
	// Token guards all but the probes and Metrics. With none, the dashboard is served only on loopback, and API and Proxy not at all.
	Token     string
	Dashboard http.Handler
	Metrics   http.Handler
	// API gets the paths under /v1/ and Proxy those under /proxy/, as they were sent. Their requests may take any time.
	API, Proxy http.Handler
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
	api, proxy := s.forPrograms(s.API), s.forPrograms(s.Proxy)
	// A ServeMux would answer a path with "//" or ".." in it with a redirect.
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case s.API != nil && strings.HasPrefix(r.URL.Path, "/v1/"):
			api.ServeHTTP(w, r)
		case s.Proxy != nil && strings.HasPrefix(r.URL.Path, "/proxy/"):
			proxy.ServeHTTP(w, r)
		default:
			mux.ServeHTTP(w, r)
		}
	})
}

func (s Site) forPrograms(h http.Handler) http.Handler {
	return token.Require(whileProgressing(h), s.Token)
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
	unused sync.Map // the connections that have yet to send a request
}

// Serve listens on addr and serves the site in the background, until Shutdown or Close.
func Serve(addr string, site Site) (*Server, error) {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", addr)
	if err != nil {
		return nil, err
	}
	return serveOn(listener, listener.Addr().(*net.TCPAddr), site), nil
}

func serveOn(listener net.Listener, bound *net.TCPAddr, site Site) *Server {
	s := &Server{
		addr: bound,
		done: make(chan struct{}),
		server: &http.Server{
			Handler:     site.handler(bound.IP.IsLoopback()),
			ReadTimeout: readTimeout, WriteTimeout: writeTimeout, IdleTimeout: 2 * time.Minute,
			MaxHeaderBytes: 64 << 10,
		},
	}
	s.server.ConnState = s.noteState
	s.server.RegisterOnShutdown(s.closeUnused)
	go func() {
		defer close(s.done)
		if err := s.server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			slog.Error("the HTTP server stopped", "error", err)
		}
	}()
	return s
}

func (s *Server) noteState(conn net.Conn, state http.ConnState) {
	if state == http.StateNew {
		s.unused.Store(conn, nil)
	} else {
		s.unused.Delete(conn)
	}
}

// closeUnused spares a shutdown the 5 s that net/http gives to a connection that a client opened in advance.
func (s *Server) closeUnused() {
	for conn := range s.unused.Range {
		conn.(net.Conn).Close()
	}
}

// Addr is the address listened on, with the port filled in.
func (s *Server) Addr() string { return s.addr.String() }

// OnLoopback tells whether only this machine can connect.
func (s *Server) OnLoopback() bool { return s.addr.IP.IsLoopback() }

// Shutdown takes no more requests, lets those in progress run for as long as grace, and cuts the rest.
func (s *Server) Shutdown(grace time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	if errors.Is(s.server.Shutdown(ctx), context.DeadlineExceeded) {
		slog.Warn("cutting the HTTP requests that are still in progress", "after", grace)
	}
	s.Close()
}

// Close stops serving at once; a request that is cut can be made again.
func (s *Server) Close() error {
	err := s.server.Close()
	<-s.done
	return err
}
