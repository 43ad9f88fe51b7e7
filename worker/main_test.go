package worker_test

import (
	"flag"
	"testing"

	"github.com/redis/go-redis/v9/logging"

	"github.com/sluice/sluice/internal/testkit"
)

func TestMain(m *testing.M) {
	// The tests mostly wait, so many fit on few cores. A flag on the command line still wins.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	logging.Disable() // go-redis would print each dial of a server that a test has stopped
	testkit.Main(m)
}
