package forecast

import (
	"math"
	"testing"
)

// perSecond is a resource with no burst.
func perSecond(rate float64) *resource { return &resource{supply: steady(rate, 0, 0)} }

// through gives a lane whose tasks cost one token at each resource.
func through(tasks, weight float64, resources ...*resource) *lane {
	l := &lane{tasks: tasks, copies: 1}
	for _, r := range resources {
		l.use(r, 1, 1/weight, 1)
	}
	return l
}

func wantEnds(t *testing.T, want map[*lane]float64) {
	t.Helper()
	var lanes []*lane
	for l := range want {
		lanes = append(lanes, l)
	}
	solve(lanes)
	for l, seconds := range want {
		if math.Abs(l.end-seconds) > seconds/100 {
			t.Errorf("the lane of %v tasks ends after %.1fs, want %vs", l.tasks, l.end, seconds)
		}
	}
}

func TestALaneEndsWhenEveryOtherIsUpToItsLevel(t *testing.T) {
	shared := perSecond(10)
	wantEnds(t, map[*lane]float64{through(100, 1, shared): 30, through(200, 1, shared): 50, through(700, 1, shared): 100})
}

func TestAHeavierLaneRisesMoreSlowly(t *testing.T) {
	shared := perSecond(10)
	wantEnds(t, map[*lane]float64{through(400, 4, shared): 50, through(300, 1, shared): 70})
}

func TestUrgentLanesGoFirst(t *testing.T) {
	shared := perSecond(10)
	urgent := through(500, 1, shared)
	urgent.urgent = true
	wantEnds(t, map[*lane]float64{urgent: 50, through(100, 1, shared): 60})
}

func TestALaneThatItsOwnKeyHoldsLeavesItsTurnsToOthers(t *testing.T) {
	shared := perSecond(10)
	wantEnds(t, map[*lane]float64{through(1000, 1, shared, perSecond(1)): 1000, through(900, 1, shared): 100})
}

func TestALaneCannotMakeUpForTheTimeThatItLostToRivals(t *testing.T) {
	shared := perSecond(2)
	// Both get 1 a second for 100 s. The other 300 then go at their own 1.5 a second.
	wantEnds(t, map[*lane]float64{through(400, 1, shared, perSecond(1.5)): 300, through(100, 1, shared): 100})
}

func TestAPausedLaneTakesNoTurnsUntilItsPauseEnds(t *testing.T) {
	shared := perSecond(10)
	paused := through(200, 1, shared)
	paused.from = 60
	wantEnds(t, map[*lane]float64{paused: 80, through(100, 1, shared): 10})
}

func TestQueuesShareEquallyHoweverManyLanesTheyHave(t *testing.T) {
	shared := perSecond(10)
	alone := through(50, 1, shared)
	alone.queueName = "bulk"
	wantEnds(t, map[*lane]float64{alone: 10, through(100, 1, shared): 25, through(100, 1, shared): 25})
}
