package httptask

import (
	"flag"
	"os"
	"testing"
)

func TestMain(m *testing.M) {
	// The tests mostly wait, so more of them fit than there are cores. The command line still wins.
	if err := flag.Set("test.parallel", "12"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}
