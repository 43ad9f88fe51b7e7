package sim

import (
	"flag"
	"runtime/debug"
	"testing"

	"github.com/redis/go-redis/v9/logging"
)

var strict = flag.Bool("strict", false, "fail on what the listed exceptions cover too")

func TestMain(m *testing.M) {
	if flag.Parse(); *strict {
		exceptions = nil
	}
	logging.Disable()       // go-redis would print each dial that a fault refuses
	debug.SetGCPercent(800) // a fleet keeps little and throws much away
	m.Run()
}
