package sim

import (
	"flag"
	"runtime"
	"strconv"
	"testing"
	"time"
)

var (
	soak      = flag.Duration("soak", 0, "run new seeds for this long")
	firstSeed = flag.Uint64("seed", 0, "the seed to run, or with which a soak begins")
)

func trySeeds(t *testing.T, first, count uint64) {
	for seed := first; seed < first+count; seed++ {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			t.Parallel()
			Verify(t, Run(t, Generate(seed)))
		})
	}
}

func TestPromisesHoldForFixedSeeds(t *testing.T) {
	trySeeds(t, 0, 20)
	trySeeds(t, 1030, 1) // a client enqueues while its earlier tasks are pending
}

func TestPromisesHoldForNewSeeds(t *testing.T) {
	if *soak == 0 {
		t.Skip("make soak runs this")
	}
	atOnce := uint64(runtime.GOMAXPROCS(0))
	for seed, end := *firstSeed, time.Now().Add(*soak); time.Now().Before(end); seed += atOnce {
		t.Run("seeds", func(t *testing.T) { trySeeds(t, seed, atOnce) })
	}
}

// TestPromisesHoldForOneSeed is for looking into a failure: go test ./internal/sim -run OneSeed -seed 7
func TestPromisesHoldForOneSeed(t *testing.T) {
	if *firstSeed == 0 || *soak > 0 {
		t.Skip("this needs -seed and no -soak")
	}
	Verify(t, Run(t, Generate(*firstSeed)))
}
