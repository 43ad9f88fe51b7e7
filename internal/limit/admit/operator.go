package admit

import (
	"context"

	"github.com/sluice/sluice/internal/limit"
)

// Set is [limit.Registry.SetLive], with what follows from a change: a limit that begins to be observed
// starts a new tally, and removing the value of a key or a whole limit forgets what was learnt of the API.
func (l *Limiter) Set(ctx context.Context, name string, scope limit.Scope, change func(old string) (string, error)) error {
	var wasObserved bool
	value, err := l.SetLive(ctx, name, scope, func(old string) (string, error) {
		wasObserved = l.Observes(name) // only now are the live changes sure to be loaded
		return change(old)
	})
	if err == nil && l.Observes(name) && !wasObserved {
		err = l.RestartTally(ctx, name)
	}
	if err != nil || value != "" || scope.Tier != "" {
		return err
	}
	return l.Forget(ctx, name, scope.Key)
}

// Resume undoes an operator's pause, and lifts one that the API asked for.
func (l *Limiter) Resume(ctx context.Context, name, key string) error {
	if err := l.Unpause(ctx, name, key); err != nil {
		return err
	}
	return l.LiftPause(ctx, name, key)
}
