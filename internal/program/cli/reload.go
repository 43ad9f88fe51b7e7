package cli

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/sluice/sluice/internal/program/config"
	"github.com/sluice/sluice/internal/reload"
)

// reloadOn applies the config file at each signal, until ctx ends.
func (c *Run) reloadOn(ctx context.Context, signals <-chan os.Signal, log *slog.Logger, current *config.Config, apply func(current, next *config.Config) error) {
	for {
		select {
		case <-signals:
		case <-ctx.Done():
			return
		}
		next, needRestart, err := c.readAgain(ctx, current)
		if err == nil {
			err = apply(current, next)
		}
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			log.Error("the config was not reloaded, and the old one stays in force", "error", err)
			continue
		}
		current = next
		if len(needRestart) > 0 {
			log.Warn("these settings have changed, and keep their old values until a restart", "settings", strings.Join(needRestart, ","))
		}
		log.Info("reloaded the config", "limits", len(next.Limits), "tasks", len(next.Tasks), "schedules", len(next.Schedules))
	}
}

func (c *Run) readAgain(ctx context.Context, current *config.Config) (next *config.Config, needRestart []string, err error) {
	read, err := loadUntil(ctx, c.Config)
	if err != nil {
		return nil, nil, err
	}
	next, needRestart = current.Reloaded(read)
	if err := c.checkCanRun(next); err != nil {
		return nil, nil, err
	}
	if (len(current.Tasks) == 0) != (len(next.Tasks) == 0) {
		return nil, nil, &config.Error{File: c.Config, Field: "tasks", Message: "adding the first task type, or removing the last, needs a restart"}
	}
	if c.Listen != "" { // the flag outranks the file
		needRestart = slices.DeleteFunc(needRestart, func(setting string) bool { return setting == "listen" })
	}
	return next, needRestart, nil
}

// loadUntil gives up when ctx ends, since a file that is a pipe may never answer.
func loadUntil(ctx context.Context, file string) (*config.Config, error) {
	var cfg *config.Config
	done := make(chan error, 1)
	go func() {
		var err error
		cfg, err = config.Load(file)
		done <- err
	}()
	select {
	case err := <-done:
		return cfg, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// reload gives the session's worker the limits, tasks, proxies and schedules of cfg.
func (s *session) reload(cfg *config.Config) error {
	// The old schedules may still be reading the session's own config.
	next := &session{cfg: cfg, log: s.log, queue: s.queue, limits: s.limits, limiter: s.limiter}
	options, calls := s.options, s.calls.WithTasks(next.httpTasks())
	options.Tasks, options.Policies, options.Schedules = next.rules(), cfg.Policies(), next.schedules()
	if err := s.handler.Reload(reload.Config{
		Limits: cfg.Limits, Tasks: options.Tasks, Policies: options.Policies, Schedules: options.Schedules,
		Handler: calls, Settings: calls.Settings(), Declaration: next.declaration(),
	}); err != nil {
		return err
	}
	s.closing.Go(s.calls.AwaitTokens) // its calls in progress go on
	s.calls = calls
	s.watchLookups(cfg)
	s.proxy.SetRoutes(cfg.Proxies)
	return s.inspect(options, cfg.Tasks)
}

// stopOnHangup makes a SIGHUP, as from a terminal that closes, stop the process as cleanly as a SIGTERM. Under nohup it stays ignored.
func stopOnHangup() {
	self, err := os.FindProcess(os.Getpid())
	if err != nil || signal.Ignored(syscall.SIGHUP) {
		return
	}
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	go func() {
		<-hangups // only once: both the terminal and its shell may send one, and a second SIGTERM ends the process at once
		_ = self.Signal(syscall.SIGTERM)
	}()
}
