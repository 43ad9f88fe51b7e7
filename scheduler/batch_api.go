package scheduler

import (
	"context"
	"slices"

	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/batch"
	"github.com/sluice/sluice/throttle"
)

// worstAPI picks the state that explains most. It stops at a key that cannot be read, since a batch's counts are of use without it.
func (c *Client) worstAPI(ctx context.Context, q *queue.Queue, id string, gates []queue.Gate) (worst *throttle.APIState) {
	worst = c.worstWiderAPI(ctx, q, id, gates)
	for _, gate := range gates {
		limit, key := gate.Split()
		usage, err := c.cfg.Limiter.Usage(ctx, limit, key)
		if err != nil {
			break
		}
		if severity(usage.API) > severity(worst) {
			worst = usage.API
		}
	}
	return worst
}

// worstWiderAPI looks at the whole limits of the gates, and at the batch's task types under them.
func (c *Client) worstWiderAPI(ctx context.Context, q *queue.Queue, id string, gates []queue.Gate) (worst *throttle.APIState) {
	isUnder := func(limit string) bool {
		return slices.ContainsFunc(gates, func(gate queue.Gate) bool { return gate.Limit == limit })
	}
	// Most of the time no such scope has trouble, and this saves reading all the keys that have.
	scopes, _ := admit.Of(c.cfg.Limiter).ReadScopes(ctx)
	if len(scopes) == 0 {
		return nil
	}
	states, _ := c.cfg.Limiter.APIStates(ctx)
	for _, api := range states {
		if !api.AllKeys || !isUnder(api.Limit) || severity(&api) <= severity(worst) {
			continue
		}
		if api.Type != "" {
			if has, _ := batch.HasFailingType(ctx, q, id, api.Type); !has {
				continue
			}
		}
		worst = &api
	}
	return worst
}

func severity(api *throttle.APIState) int {
	switch {
	case api == nil:
		return 0
	case api.OutOfCredit, api.Unauthorized:
		return 4
	case breakerOpen(api):
		return 3
	case api.LearntRate > 0:
		return 2
	default:
		return 1
	}
}

func breakerOpen(api *throttle.APIState) bool { return api != nil && !api.DownSince.IsZero() }
