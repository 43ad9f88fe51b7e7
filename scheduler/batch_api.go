package scheduler

import (
	"context"

	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/throttle"
)

// worstAPI picks the state that explains most. It stops at a key that cannot be read, since a batch's counts are of use without it.
func (c *Client) worstAPI(ctx context.Context, gates []queue.Gate) (worst *throttle.APIState) {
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
