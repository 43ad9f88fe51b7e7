package sim

import (
	"flag"
	"strconv"
	"testing"
	"time"
)

var (
	soak      = flag.Duration("soak", 0, "run new seeds for this long")
	firstSeed = flag.Uint64("seed", 0, "the seed with which a soak begins")
)

func TestPromisesHoldForFixedSeeds(t *testing.T) {
	for seed := range uint64(30) {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			t.Parallel()
			Verify(t, Run(t, Generate(seed)))
		})
	}
}

func TestSoak(t *testing.T) {
	if *soak == 0 {
		t.Skip("make soak runs this")
	}
	for seed, end := *firstSeed, time.Now().Add(*soak); time.Now().Before(end); seed++ {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) { Verify(t, Run(t, Generate(seed))) })
	}
}
