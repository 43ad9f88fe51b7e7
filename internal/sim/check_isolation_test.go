package sim

import (
	"testing"
	"time"
)

// acceptedAt makes up a history of one lane, in which jobs 100 to 199 are broken and the API takes each job when it is told to.
func acceptedAt(jobs int, when func(number int) time.Duration) *History {
	s := batch(jobs, blaming+comparing)
	s.always(Trouble{Reply: Crashed, Jobs: Jobs{First: 100, Count: 100}})
	h := newHistory(&s)
	for _, job := range h.Jobs {
		job.Arrived = 0
		if at := when(job.Number); at < s.Length {
			job.Calls = []*Call{{Job: job, Start: at, Reply: Accepted}}
		}
	}
	return h
}

func TestBystandersAreJudgedByWhatTheTwinDidFromTheSamePoint(t *testing.T) {
	every := func(gap time.Duration) func(int) time.Duration {
		return func(number int) time.Duration { return time.Duration(number) * gap }
	}
	stuckAt := func(stuck int, gap time.Duration) func(int) time.Duration {
		return func(number int) time.Duration {
			if number >= stuck {
				return Never
			}
			return every(gap)(number)
		}
	}
	for name, c := range map[string]struct {
		jobs   int
		run    func(int) time.Duration
		broken bool
	}{
		"as fast as the twin":                        {1200, every(50 * ms), false},
		"at 95% of its rate":                         {1200, every(52500 * time.Microsecond), false},
		"at 85% of its rate":                         {1200, every(59 * ms), true},
		"late, and then as fast":                     {1200, func(n int) time.Duration { return 15*time.Second + every(50*ms)(n) }, false},
		"ahead of the twin, and then stuck":          {1200, stuckAt(1100, 10*ms), true},
		"stuck behind the broken work":               {1200, stuckAt(100, 50*ms), true},
		"stuck, while the twin has long since ended": {300, stuckAt(100, 50*ms), true},
		"slow, but finished in time":                 {300, every(95 * ms), false},
	} {
		h, twin := acceptedAt(c.jobs, c.run), acceptedAt(c.jobs, every(50*ms))
		if findings := shortfalls(h, twin); len(findings) > 0 != c.broken {
			t.Errorf("%s: the findings are %v", name, findings)
		}
		if c.broken && !needsTwin(h) {
			t.Errorf("%s: no twin would be run", name)
		}
	}
}

func TestANamedWaitBindsTheKeyUntilOtherCallsHavePassed(t *testing.T) {
	type call struct {
		job   int
		at    time.Duration
		reply Reply
	}
	const second = time.Second
	for name, c := range map[string]struct {
		calls  []call
		broken bool
	}{
		"another task goes into the first wait":  {[]call{{0, 0, Refused}, {1, second, Accepted}}, true},
		"another goes on once others passed":     {[]call{{0, 0, Refused}, {1, 3 * second, Accepted}, {0, 4 * second, Refused}, {2, 5 * second, Accepted}}, false},
		"another goes on, and none has passed":   {[]call{{0, 0, Refused}, {0, 4 * second, Refused}, {2, 5 * second, Accepted}}, true},
		"the task itself goes into its own wait": {[]call{{0, 0, Refused}, {1, 3 * second, Accepted}, {0, 4 * second, Refused}, {0, 5 * second, Accepted}}, true},
	} {
		s := batch(3, 10*second)
		h := newHistory(&s)
		for _, made := range c.calls {
			job := h.Jobs[made.job]
			next := &Call{Job: job, Start: made.at, Replied: made.at, End: made.at, Reply: made.reply}
			if made.reply == Refused {
				next.Wait = 2 * second
			}
			job.Arrived, job.Calls, h.Calls = 0, append(job.Calls, next), append(h.Calls, next)
		}
		if findings := checkNamedWaits(newEvidence(h)); len(findings) > 0 != c.broken {
			t.Errorf("%s: the findings are %v", name, findings)
		}
	}
}
