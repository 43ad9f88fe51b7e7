package declared_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/declared"
	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/status/differences"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/throttle"
)

// A site is a Redis in simulated time, with a command's limiter on it.
type site struct {
	*testing.T
	rdb     *redis.Client
	command *admit.Limiter
	// runSchedule is what the workers do when they are asked.
	runSchedule declared.RunSchedule
}

func onSite(t *testing.T, test func(*site)) {
	redistest.InBubble(t, func(t *testing.T) {
		s := &site{T: t, rdb: redistest.Simulated(t)}
		s.command = admit.Of(s.limiter(nil))
		test(s)
	})
}

func (s *site) limiter(limits map[string]throttle.Limit) *throttle.Limiter {
	limiter, err := throttle.New(s.rdb, throttle.Config{Limits: limits})
	if err != nil {
		s.Fatal(err)
	}
	s.Cleanup(limiter.Close)
	return limiter
}

type worker struct {
	*declared.Publisher
	limiter    *throttle.Limiter
	stop, kill func()
}

func (s *site) start(queue string, d declared.Declaration) worker {
	return s.startAs(declared.Worker, queue, d)
}

func (s *site) startAs(role declared.Role, queue string, d declared.Declaration) worker {
	limiter := s.limiter(nil)
	w := worker{Publisher: declared.NewPublisher(admit.Of(limiter), slog.Default(), role, queue), limiter: limiter}
	w.Declare(d, s.runSchedule)
	ctx, cancel := context.WithCancel(s.Context())
	done := make(chan struct{})
	go func() { w.Run(ctx); close(done) }()
	w.stop = func() { cancel(); <-done; time.Sleep(time.Second) }
	w.kill = func() { limiter.Close(); w.stop() }
	s.Cleanup(w.stop)
	time.Sleep(time.Second)
	return w
}

func (s *site) fleet() declared.Fleet {
	s.Helper()
	synctest.Wait()
	fleet, err := declared.Read(s.Context(), s.command)
	if err != nil {
		s.Fatal(err)
	}
	return fleet
}

// limits declares a limit for each "name=rate".
func limits(all ...string) declared.Declaration {
	d := declared.Declaration{Limits: map[string]declared.Limit{}}
	for _, each := range all {
		name, text, _ := strings.Cut(each, "=")
		rate, _ := throttle.ParseRate(text)
		d.Limits[name] = declared.Limit{Rates: []throttle.Rate{rate}}
	}
	return d
}

func (s *site) hasLimits(want ...string) {
	s.Helper()
	merged := s.fleet().Over(declared.Declaration{})
	var got []string
	for _, name := range slices.Sorted(maps.Keys(merged.Limits)) {
		got = append(got, name+"="+merged.Limits[name].Rates[0].String())
	}
	if !slices.Equal(got, want) {
		s.Errorf("the fleet has %q, want %q", got, want)
	}
}

func (s *site) differs(file declared.Declaration, want ...string) {
	s.Helper()
	var got []string
	for _, d := range differences.Of(s.fleet(), file) {
		text := d.Name + " " + d.Setting + ":"
		for _, v := range d.Values {
			text += fmt.Sprintf(" %s (%d, %t)", v.Value, len(v.Workers), v.File)
		}
		got = append(got, text)
	}
	if !slices.Equal(got, want) {
		s.Errorf("the differences are %q, want %q", got, want)
	}
}

func (s *site) stores(workers, texts int64) {
	s.Helper()
	count := func(key string) int64 { return s.rdb.HLen(s.Context(), "sluice:v1:{declared}:"+key).Val() }
	if count("workers") != workers || count("texts") != texts {
		s.Errorf("Redis has %d workers and %d declarations, want %d and %d", count("workers"), count("texts"), workers, texts)
	}
}

func TestAFleetThatIsDownKeepsAllItsDeclarations(t *testing.T) {
	onSite(t, func(s *site) {
		mail, sync := s.start("default", limits("mail=1/s")), s.start("default", limits("shop=2/s"))
		mail.stop()
		sync.kill()
		time.Sleep(20 * time.Minute)
		s.hasLimits("mail=1/1s", "shop=2/1s")
	})
}

func TestADeployShowsAsADisagreementUntilTheOldWorkersHaveGone(t *testing.T) {
	onSite(t, func(s *site) {
		first, second := s.start("default", limits("mail=1/s", "old=1/s")), s.start("default", limits("mail=1/s", "old=1/s"))
		s.start("default", limits("mail=5/s"))
		s.hasLimits("mail=5/1s", "old=1/1s")
		s.differs(declared.Declaration{}, "mail rate: 5/1s (1, false) 1/1s (2, false)")
		first.stop()
		s.differs(declared.Declaration{}, "mail rate: 5/1s (1, false) 1/1s (1, false)")
		second.kill()
		time.Sleep(15 * time.Second)
		s.hasLimits("mail=5/1s")
		s.differs(declared.Declaration{})
		time.Sleep(10 * time.Minute)
		s.stores(1, 1)
	})
}

func TestAReloadReplacesAWorkersDeclarationAtOnce(t *testing.T) {
	onSite(t, func(s *site) {
		w := s.start("default", limits("mail=1/s", "old=1/s"))
		w.Declare(limits("mail=2/s"), nil)
		time.Sleep(10 * time.Millisecond)
		s.hasLimits("mail=2/1s")
		s.stores(1, 1)
	})
}

func TestDeclarationsComeBackAfterRedisLosesItsData(t *testing.T) {
	onSite(t, func(s *site) {
		s.start("default", limits("mail=1/s"))
		s.rdb.FlushAll(s.Context())
		s.hasLimits()
		time.Sleep(5 * time.Second)
		s.hasLimits("mail=1/1s")
	})
}

func TestABatchsWorkerReplacesNobodyAndLeavesNothing(t *testing.T) {
	onSite(t, func(s *site) {
		s.start("default", limits("mail=1/s")).stop()
		batch := s.startAs(declared.Batch, "default", limits("llm=3/s"))
		s.hasLimits("llm=3/1s", "mail=1/1s")
		batch.stop()
		s.hasLimits("mail=1/1s")
		s.stores(1, 1)
	})
}

func TestAnIdleWorkerMakesOneCallInFiveSeconds(t *testing.T) {
	onSite(t, func(s *site) {
		pipe := admit.Of(s.start("default", limits("mail=1/s")).limiter).Pipe()
		before, _ := pipe.Counts()
		time.Sleep(5 * time.Minute)
		if after, _ := pipe.Counts(); after-before != 60 {
			s.Errorf("%d calls in 5 minutes, want 60", after-before)
		}
	})
}

func TestWorkersOutrankAFileWhichFillsInOnlyOtherNames(t *testing.T) {
	onSite(t, func(s *site) {
		file := limits("mail=9/s", "direct=1/s")
		s.differs(file)
		s.start("default", limits("mail=1/s", "new=1/s")).stop()
		s.differs(file, "direct : declared (0, true)", "mail rate: 1/1s (1, false) 9/1s (0, true)", "new : declared (1, false)")
		if merged := s.fleet().Over(file); merged.Limits["mail"].Rates[0].Count != 1 || len(merged.Limits) != 3 {
			s.Errorf("got %+v", merged.Limits)
		}
	})
}

func TestOnlyMeaningCountsAsADifference(t *testing.T) {
	onSite(t, func(s *site) {
		second, hour := throttle.Rate{Count: 5, Per: time.Second}, throttle.Rate{Count: 99, Per: time.Hour}
		s.start("default", declared.Declaration{
			Limits: map[string]declared.Limit{"mail": {Rates: []throttle.Rate{second, hour}, Window: throttle.Fixed}},
			Types:  map[string]declared.Type{"send": {Queue: declared.InGo, Rules: []declared.Rule{{Limit: "mail", Key: declared.InGo}}}},
		})
		second.Window, hour.Window = throttle.Fixed, throttle.Fixed
		limit := declared.Limit{Rates: []throttle.Rate{hour, second}, Adapt: new(true), MaxPause: time.Hour, Mode: throttle.Enforce}
		file := declared.Declaration{
			Limits: map[string]declared.Limit{"mail": limit},
			Types:  map[string]declared.Type{"send": {Queue: "mail", Rules: []declared.Rule{{Limit: "mail", Key: "tenant"}}}},
		}
		s.differs(file)
		limit.Overrides = map[string]throttle.Override{"acme": {Concurrency: 2}}
		file.Limits["mail"], file.Types["send"] = limit, declared.Type{}
		s.differs(file, `mail override "acme": none (1, false) 2 at once (0, true)`,
			"send key at mail: (Go code) (1, false) none (0, true)", "send limits: mail (1, false) none (0, true)")
	})
}

func TestPoolsAndPoliciesAreCompared(t *testing.T) {
	onSite(t, func(s *site) {
		sending := func(policy declared.Policy, pool ...string) declared.Declaration {
			return declared.Declaration{
				Types:    map[string]declared.Type{"send": {Rules: []declared.Rule{{Limit: "mail", AnyOf: pool}}}},
				Policies: map[string]declared.Policy{"send": policy},
			}
		}
		s.start("default", sending(declared.Policy{Expire: time.Minute, Merge: declared.InGo, Ordered: "user", Days: "mon-fri"}, "a", "b"))
		s.differs(sending(declared.Policy{Expire: time.Minute, Merge: "id", Ordered: "user", Days: "mon-fri", Timezone: "UTC"}, "b", "a"))
		s.differs(sending(declared.Policy{Expire: time.Hour, Ordered: "shop"}, "a", "c"),
			"send any_of at mail: a, b (1, false) a, c (0, true)",
			"send expire: 1m0s (1, false) 1h0m0s (0, true)",
			"send hours: 00:00 to 24:00 UTC, mon-fri (1, false) none (0, true)",
			"send merge: (Go code) (1, false) none (0, true)",
			"send ordered: user (1, false) shop (0, true)")
	})
}

func TestASchedulerReplacesNoWorker(t *testing.T) {
	onSite(t, func(s *site) {
		s.start("default", limits("mail=1/s")).stop()
		for _, name := range []string{"old", "new"} {
			s.startAs(declared.Scheduler, "default", declared.Declaration{Schedules: map[string]declared.Schedule{name: {}}}).stop()
		}
		s.hasLimits("mail=1/1s")
		if got := slices.Collect(maps.Keys(s.fleet().Over(declared.Declaration{}).Schedules)); !slices.Equal(got, []string{"new"}) {
			t.Errorf("the schedules are %q, want only the new one", got)
		}
	})
}

func TestNoKeyIsReadFromAFieldThatWorkersDisagreeOn(t *testing.T) {
	onSite(t, func(s *site) {
		keyedBy := func(field string) declared.Declaration {
			return declared.Declaration{Types: map[string]declared.Type{"send": {Rules: []declared.Rule{{Limit: "mail", Key: field}}}}}
		}
		field := func() string { return s.fleet().Over(keyedBy("stale")).Types["send"].Rules[0].Key }
		old := s.start("default", keyedBy("user"))
		s.start("default", keyedBy("tenant"))
		s.differs(declared.Declaration{}, "send key at mail: tenant (1, false) user (1, false)")
		if got := field(); got != declared.InGo {
			s.Errorf("got %+v while they disagree", got)
		}
		old.stop()
		if got := field(); got != "tenant" {
			s.Errorf("got %+v, want the field tenant", got)
		}
	})
}

func TestOneWorkerRunsAScheduleThatIsAskedFor(t *testing.T) {
	onSite(t, func(s *site) {
		var runs atomic.Int64
		s.runSchedule = func(_ context.Context, name string) (string, error) {
			time.Sleep(time.Minute) // a large file
			if runs.Add(1) > 1 {
				return "", errors.New("its run goes on")
			}
			return name + "@1", nil
		}
		s.start("default", limits("mail=1/s"))
		for range 3 {
			s.start("default", declared.Declaration{Schedules: map[string]declared.Schedule{"nightly": {}}})
		}
		if run, err := declared.AskToRun(s.Context(), s.command, "nightly"); run != "nightly@1" || err != nil {
			s.Errorf("got %q, %v", run, err)
		}
		if _, err := declared.AskToRun(s.Context(), s.command, "nightly"); err == nil || err.Error() != "its run goes on" {
			s.Errorf("got %v, want the worker's error", err)
		}
		if _, err := declared.AskToRun(s.Context(), s.command, "weekly"); err == nil || !strings.Contains(err.Error(), "no worker has taken") {
			s.Errorf("got %v for a schedule that nobody has", err)
		}
		if left := s.rdb.Exists(s.Context(), "sluice:v1:{declared}:asks").Val(); runs.Load() != 2 || left != 0 {
			s.Errorf("%d runs for two requests, and %d keys left", runs.Load(), left)
		}
	})
}
