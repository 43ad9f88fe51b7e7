package cli

import (
	"cmp"
	"context"
	"os"

	"github.com/sluice/sluice/internal/declared"
	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/program/config"
	"github.com/sluice/sluice/internal/program/embedded"
	"github.com/sluice/sluice/internal/program/proxy"
)

// startProxy comes before the session serves. A worker has a proxy even with no routes, since a reload may add some.
func (s *session) startProxy(counts *proxyCounts) {
	cfg := proxy.Config{Limiter: s.limiter, Token: s.cfg.Token, Log: s.log}
	if counts != nil {
		cfg.OnSpend = counts.add
	}
	s.proxy = proxy.New(cfg, s.cfg.Proxies)
	s.onClose(s.proxy.Close)
}

// inBackground runs work until the session closes, and has the closing wait for it.
func (s *session) inBackground(work func(context.Context)) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		work(ctx)
	}()
	s.onClose(func() {
		cancel()
		<-done
	})
}

// A loneProxy is a session that has no tasks, and so no worker.
type loneProxy struct {
	*session
	counts    *proxyCounts // nil if there is a Redis
	publisher *declared.Publisher
}

// runProxy is Run for a config that has only proxies.
func (c *Run) runProxy(ctx context.Context, cfg *config.Config, hangups <-chan os.Signal) (err error) {
	withStore := *cfg
	if cfg.Redis == nil {
		store, err := embedded.Start()
		if err != nil {
			return err
		}
		defer store.Close()
		withStore.Redis = config.RedisWith(store.Options())
	}
	var p loneProxy
	if p.session, err = connect(ctx, &withStore, cfg.Logger(os.Stderr), cmp.Or(c.Listen, cfg.Listen)); err != nil {
		return err
	}
	defer p.close()
	if cfg.Redis == nil {
		p.counts = &proxyCounts{session: p.session, configFile: c.Config}
		p.inBackground(p.counts.tend)
		if err := p.counts.open(ctx, cfg); err != nil {
			return err
		}
		p.log.Info("there is no redis, so this process shares its limits with no other")
	}
	p.publisher = declared.NewPublisher(admit.Of(p.limiter), p.log, declared.Proxy)
	p.publisher.Declare(p.declaration(), nil)
	p.inBackground(p.publisher.Run)
	p.watchLookups(cfg)
	p.onClose(func() { p.stopWatching() })
	p.startProxy(p.counts)
	if err := p.serve(); err != nil {
		return err
	}
	c.reloadOn(ctx, hangups, p.log, cfg, func(current, next *config.Config) error { return p.reload(ctx, current, next) })
	p.log.Info("stopping when the calls in progress have ended")
	return nil
}

func (p *loneProxy) reload(ctx context.Context, current, next *config.Config) error {
	if err := p.redeclare(next.Limits); err != nil {
		return err
	}
	if p.counts != nil {
		if err := p.counts.open(ctx, next); err != nil {
			return cmp.Or(p.redeclare(current.Limits), err)
		}
	}
	p.watchLookups(next)
	p.proxy.SetRoutes(next.Proxies)
	p.publisher.Declare((&session{cfg: next}).declaration(), nil)
	return nil
}
