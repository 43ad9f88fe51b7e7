package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/program/config"
	"github.com/sluice/sluice/internal/program/journal"
	"github.com/sluice/sluice/throttle"
)

const (
	// proxySyncInterval bounds the counts that a power cut can lose.
	proxySyncInterval = time.Second
	// spendsBeforeMerging is how much a file of counts grows before it is rewritten, if it has doubled by then.
	spendsBeforeMerging = 10_000
)

// proxyCounts keeps what a proxy with no Redis spends in the state folder, so that a restart starts no window afresh.
type proxyCounts struct {
	session    *session
	configFile string
	byLimit    sync.Map // of *countsFile
}

// open takes the saved counts of the limits that a config's proxies have begun to use into the store.
func (p *proxyCounts) open(ctx context.Context, cfg *config.Config) error {
	for _, name := range slices.Sorted(maps.Keys(cfg.Proxies)) {
		for _, limit := range cfg.Proxies[name].Limits {
			if _, isOpen := p.byLimit.Load(limit.Name); isOpen {
				continue
			}
			if err := p.openLimit(ctx, limit.Name); errors.Is(err, journal.ErrLocked) {
				return fmt.Errorf("another process is using limit %q of %s; add redis to the config so that both can share the limit", limit.Name, p.configFile)
			} else if err != nil {
				return fmt.Errorf("with no redis, the proxy keeps its counts in the state folder: %w", err)
			}
		}
	}
	return nil
}

func (p *proxyCounts) openLimit(ctx context.Context, name string) (err error) {
	path, err := countsPath(p.configFile, name)
	if err != nil {
		return err
	}
	f := &countsFile{limiter: p.session.limiter}
	if f.unlock, err = journal.Lock(path); err != nil {
		return err
	}
	if f.file, err = journal.OpenCounts(path, func(s journal.Spend) { f.spent = append(f.spent, s) }); err != nil {
		f.unlock()
		return err
	}
	if err = f.merge(); err == nil {
		err = p.session.restoreCounts(ctx, f.spent)
	}
	if err != nil {
		f.close()
		return err
	}
	p.byLimit.Store(name, f)
	return nil
}

func (p *proxyCounts) add(at time.Time, need throttle.Need) error {
	f, _ := p.byLimit.Load(need.Limit) // a limit is opened before any proxy uses it
	return f.(*countsFile).add(journal.Spend{At: at.UnixMicro(), Limit: need.Limit, Key: need.Key, Tier: need.Tier, Urgent: need.Urgent, Tokens: need.Cost})
}

// tend syncs and shortens the files until ctx ends, and then closes them.
func (p *proxyCounts) tend(ctx context.Context) {
	for ended := false; !ended; {
		ended = sleep(ctx, proxySyncInterval) != nil
		for name, f := range p.byLimit.Range {
			if err := f.(*countsFile).tend(); err != nil {
				p.session.log.Warn("a restart may forget what a limit has spent", "limit", name, "error", err)
			}
			if ended {
				f.(*countsFile).close()
			}
		}
	}
}

// A countsFile is one limit's counts. Only add is safe for concurrent use.
type countsFile struct {
	limiter *throttle.Limiter
	file    *journal.Counts
	unlock  func()
	merged  int // the length of spent after the last merge

	mu      sync.Mutex
	spent   []journal.Spend
	merging bool // spends are written afterwards, since a call that is held after its admission may go over the limit
}

func (f *countsFile) add(s journal.Spend) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.merging {
		if err := f.file.Add(s); err != nil {
			return err
		}
	}
	f.spent = append(f.spent, s)
	return nil
}

func (f *countsFile) tend() error {
	f.mu.Lock()
	grown := len(f.spent) - f.merged
	f.mu.Unlock()
	if grown >= max(f.merged, spendsBeforeMerging) {
		return f.merge()
	}
	return f.file.Sync()
}

// merge rewrites the file with what the limit still counts.
func (f *countsFile) merge() error {
	f.mu.Lock()
	old := f.spent
	f.spent, f.merging = nil, true
	f.mu.Unlock()

	recent := newRecentSpends(f.limiter)
	for _, s := range old {
		recent.add(s)
	}
	kept := recent.sorted()
	err := f.file.Replace(kept)

	f.mu.Lock()
	defer f.mu.Unlock()
	for _, s := range f.spent {
		err = errors.Join(err, f.file.Add(s))
	}
	f.spent, f.merged, f.merging = append(kept, f.spent...), len(kept), false
	return err
}

func (f *countsFile) close() {
	f.file.Close()
	f.unlock()
}
