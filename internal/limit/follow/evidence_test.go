package follow

import "testing"

func TestOnlyALaterSuccessOfAnotherTypePointsAtAType(t *testing.T) {
	const failedAt = 10_000_000
	for name, c := range map[string]struct {
		passedType string
		passedAt   int64
		want       bool
	}{
		"another type, later":           {"mail", failedAt + 1_000_000, true},
		"another type, out at the time": {"mail", failedAt + 10_000, false},
		"another type, before":          {"mail", failedAt - 1_000_000, false},
		"the same type, reported first": {"sync", failedAt + 1_000_000, false},
	} {
		e := evidence{types: map[uint32]*typeEvidence{}}
		e.notePass(c.passedType, "", c.passedAt, false)
		if got := e.noteFailure("sync", "", failedAt).otherTypePassed; got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
