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
	full      = flag.Bool("full", false, "run all the fixed seeds and distances, which takes twice as long")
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
	trySeeds(t, Generate, 0, 8)
	if *full {
		trySeeds(t, Generate, 8, 12)
	}
	trySeeds(t, Generate, 1030, 1) // a client enqueues while its earlier tasks are pending
}

func TestIsolationHoldsForFixedSeeds(t *testing.T) {
	if *full {
		trySeeds(t, GenerateIsolation, 0, uint64(len(isolationCases)))
		return
	}
	// In these kinds of trouble, its size and place matter most.
	trySeeds(t, GenerateIsolation, 0, 2)
	trySeeds(t, GenerateIsolation, 3, 3)
}

func TestPromisesHoldForNewSeeds(t *testing.T) {
	if *soak == 0 {
		t.Skip("make soak runs this")
	}
	atOnce := uint64(runtime.GOMAXPROCS(0))
	for seed, end := *firstSeed, time.Now().Add(*soak); time.Now().Before(end); seed += atOnce {
		t.Run("seeds", func(t *testing.T) { trySeeds(t, Generate, seed, atOnce) })
		t.Run("isolation", func(t *testing.T) { trySeeds(t, GenerateIsolation, seed, atOnce) })
		t.Run("policies", func(t *testing.T) { trySeeds(t, GeneratePolicies, seed, atOnce) })
		t.Run("pools", func(t *testing.T) { trySeeds(t, GeneratePools, seed, atOnce) })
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
