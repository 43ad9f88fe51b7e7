package throttle_test

import (
	"flag"
	"testing"

	"github.com/sluice/sluice/internal/testkit"
)

func TestMain(m *testing.M) {
	// The tests mostly wait, so many fit on few cores. A flag on the command line still wins.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	testkit.Main(m)
}
