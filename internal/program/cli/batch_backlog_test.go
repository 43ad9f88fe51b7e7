package cli

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/queue"
)

// Each tenant has two lines and room for one a day. A second line that enters the store stays there.
func TestThousandsOfWaitingTenantsHoldUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const tenants = 15_000
		called := map[string]bool{}
		read := func(index int64) (routedLine, error) {
			key := strconv.FormatInt(index/2, 10)
			route := queue.Route{Lane: queue.LaneOf(queue.GateOf("api", key))}
			return routedLine{index: index, needs: []limit.Need{{Limit: "api", Key: key, Cost: 1}}, route: route}, nil
		}
		b := newBacklog(10, read, func(needs []limit.Need) time.Duration {
			if called[needs[0].Key] {
				return 24 * time.Hour
			}
			return 0
		})
		for index := range int64(2 * tenants) {
			if err := b.add(index); err != nil {
				t.Fatal(err)
			}
		}
		for {
			line, found, err := b.take()
			if err != nil {
				t.Fatal(err)
			}
			if !found {
				break
			}
			if key := line.needs[0].Key; !called[key] {
				called[key] = true
				b.remove(line.index)
			}
		}
		if len(called) != tenants || b.storedBytes > storeBytes {
			t.Errorf("%d of %d tenants were called, with %d bytes in the store", len(called), tenants, b.storedBytes)
		}
	})
}
