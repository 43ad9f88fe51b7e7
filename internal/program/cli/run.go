package cli

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/program/config"
	"github.com/sluice/sluice/internal/program/observe"
	"github.com/sluice/sluice/internal/status/dashboard"
	"github.com/sluice/sluice/worker"
)

// Run is the run command.
type Run struct {
	ConfigFlag
	Listen string `placeholder:"ADDR" help:"Serve the tasks API, proxy, dashboard, metrics and health checks here, in place of the config's listen."`
}

// Run works until ctx ends, and reads the config again at each SIGHUP.
func (c *Run) Run(ctx context.Context) error {
	// A signal that comes during the start or a reload waits here. The handler stays
	// until the process ends, so that none can cut the calls in progress short.
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	cfg, err := loadToRun(c.Config)
	if err != nil {
		return err
	}
	if err := c.checkCanRun(cfg); err != nil {
		return err
	}
	if len(cfg.Tasks) == 0 {
		return c.runProxy(ctx, cfg, hangups)
	}
	s, err := connect(ctx, cfg, cfg.Logger(os.Stderr), cmp.Or(c.Listen, cfg.Listen))
	if err != nil {
		return err
	}
	defer s.close()
	if err := s.ready(ctx); err != nil {
		s.log.Warn("not ready", "error", err)
	}
	s.startProxy(nil)
	stop, err := s.work(cfg.Queues)
	if err != nil {
		return err
	}
	s.log.Info("working", "redis", cfg.Redis.String(), "queues", cfg.Queues, "slots", cfg.Concurrency)
	c.reloadOn(ctx, hangups, s.log, cfg, func(_, next *config.Config) error { return s.reload(next) })
	s.log.Info("stopping when the calls in progress have ended")
	stop()
	return nil
}

func (c *Run) checkCanRun(cfg *config.Config) error {
	switch {
	case cfg.Redis == nil && (len(cfg.Tasks) > 0 || len(cfg.Proxies) == 0): // the embedded store would lose the tasks
		return lacksRedis(c.Config)
	case len(cfg.Tasks) == 0 && len(cfg.Proxies) == 0:
		return &config.Error{File: c.Config, Field: "tasks", Message: "a worker needs at least one task type, or a proxy"}
	case len(cfg.Tasks) == 0 && cmp.Or(c.Listen, cfg.Listen) == "": // a fleet shares one config, and not all of its workers listen
		return &config.Error{File: c.Config, Field: "listen", Message: "a proxy needs an address; add a line such as listen: 127.0.0.1:8080, or pass --listen"}
	}
	return nil
}

// work starts a worker on the queues. stop waits for the calls in progress.
func (s *session) work(queues map[string]int) (stop func(), err error) {
	return s.startWorker(queues, func(next asynq.Handler) asynq.Handler { return next }, s.logFailure)
}

func (s *session) serve() error {
	if s.listen != "" {
		if err := s.serveDashboard(); err != nil {
			return fmt.Errorf("serve the dashboard: %w", err)
		}
	}
	if address := s.telemetry.MetricsAddress; address != "" && portOf(address) != portOf(s.listen) {
		site, err := observe.Serve(address, observe.Site{Metrics: s.telemetry.Metrics, Ready: s.ready})
		if err != nil {
			s.log.Warn("OTEL_METRICS_EXPORTER asks for prometheus, but its address cannot be used: set OTEL_EXPORTER_PROMETHEUS_HOST and _PORT", "error", err)
			return nil
		}
		s.onClose(func() { site.Close() })
		s.log.Info("serving metrics", "url", "http://"+site.Addr()+"/metrics")
	}
	return nil
}

func portOf(address string) string {
	_, port, _ := net.SplitHostPort(address)
	return port
}

func (s *session) serveDashboard() error {
	if err := s.inspect(s.options, s.cfg.Tasks); err != nil {
		return err
	}
	s.page = dashboard.NewEnding(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { (*s.dashboard.Load()).ServeHTTP(w, r) }))
	served := observe.Site{Token: s.cfg.Token, Dashboard: s.page, Metrics: s.telemetry.Metrics, Ready: s.ready}
	if !s.forBatch {
		served.API = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { (*s.api.Load()).ServeHTTP(w, r) })
	}
	if s.proxy != nil {
		served.Proxy = s.proxy
	}
	site, err := observe.Serve(s.listen, served)
	if err != nil {
		return err
	}
	s.onClose(func() {
		if s.proxy != nil {
			s.proxy.Stop()
		}
		site.Shutdown(shutdownGrace)
	})
	s.listen = site.Addr() // with the port that :0 chose
	if s.cfg.Token == "" && !site.OnLoopback() {
		s.log.Warn(observe.HowToOpen, "url", "http://"+s.listen)
	} else {
		s.log.Info("serving the dashboard", "url", "http://"+s.listen)
	}
	return nil
}

// inspect has the dashboard and the tasks API go by these tasks and schedules.
func (s *session) inspect(options worker.Config, types map[string]*config.Task) error {
	inspector, err := worker.NewInspector(s.queue, options)
	if err != nil {
		return err
	}
	page := inspector.Dashboard()
	if token := s.cfg.Token; token != "" {
		// The name that a user signs in with is not logged: it proves nothing, and may be the token typed in the wrong field.
		page = inspector.DashboardWithActions(func(r *http.Request) (string, bool) { return "", observe.HasToken(r, token) })
	}
	if s.forBatch {
		page = dashboard.LimitsOnly(page)
	}
	s.dashboard.Store(&page)
	s.api.Store(new(s.tasksAPI(inspector, types)))
	return nil
}
