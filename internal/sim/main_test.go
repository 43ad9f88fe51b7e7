package sim

import (
	"runtime/debug"
	"testing"

	"github.com/redis/go-redis/v9/logging"
)

func TestMain(m *testing.M) {
	logging.Disable()       // go-redis would print each dial that a fault refuses
	debug.SetGCPercent(800) // a fleet keeps little and throws much away
	m.Run()
}
