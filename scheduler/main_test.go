package scheduler_test

import (
	"flag"
	"testing"

	"github.com/sluice/sluice/internal/testkit"
)

func TestMain(m *testing.M) {
	// The tests mostly wait, so more of them fit than there are cores. The command line still wins.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	testkit.Main(m)
}
