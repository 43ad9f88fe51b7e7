package cli

import (
	"context"

	"github.com/sluice/sluice/internal/program/config"
)

// watchLookups follows the lookup files of cfg, in place of those of any earlier config.
func (s *session) watchLookups(cfg *config.Config) {
	if s.stopWatching != nil {
		s.stopWatching()
	}
	var ctx context.Context
	ctx, s.stopWatching = context.WithCancel(context.Background())
	for _, file := range cfg.Lookups {
		go file.Watch(ctx, s.log)
	}
}
