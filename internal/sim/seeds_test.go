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

func trySeeds(t *testing.T, generate func(uint64) Scenario, first, count uint64) {
	for seed := first; seed < first+count; seed++ {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			t.Parallel()
			Verify(t, Run(t, generate(seed)))
		})
	}
}

func TestPromisesHoldForFixedSeeds(t *testing.T) {
	trySeeds(t, Generate, 0, 20)
	trySeeds(t, Generate, 1030, 1) // a client enqueues while its earlier tasks are pending
}

func TestIsolationHoldsForFixedSeeds(t *testing.T) {
	trySeeds(t, GenerateIsolation, 0, uint64(len(isolationCases)))
}

func TestPromisesHoldForNewSeeds(t *testing.T) {
	if *soak == 0 {
		t.Skip("make soak runs this")
	}
	atOnce := uint64(runtime.GOMAXPROCS(0))
	for seed, end := *firstSeed, time.Now().Add(*soak); time.Now().Before(end); seed += atOnce {
		t.Run("seeds", func(t *testing.T) { trySeeds(t, Generate, seed, atOnce) })
		t.Run("isolation", func(t *testing.T) { trySeeds(t, GenerateIsolation, seed, atOnce) })
	}
}

// TestPromisesHoldForOneSeed is for looking into a failure: go test ./internal/sim -run PromisesHoldForOneSeed -seed 7
func TestPromisesHoldForOneSeed(t *testing.T) {
	if *firstSeed == 0 || *soak > 0 {
		t.Skip("this needs -seed and no -soak")
	}
	Verify(t, Run(t, Generate(*firstSeed)))
}

// TestIsolationHoldsForOneSeed is the same for a seed of [GenerateIsolation].
func TestIsolationHoldsForOneSeed(t *testing.T) {
	if *firstSeed == 0 || *soak > 0 {
		t.Skip("this needs -seed and no -soak")
	}
	Verify(t, Run(t, GenerateIsolation(*firstSeed)))
}
