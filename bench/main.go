// Bench measures Sluice beside its peers, on Redis servers that it starts, and
// prints a Markdown table. It fails if a limit was broken or a task was lost.
//
//	go run . [flags] [SCENARIO...]
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

type scenario struct {
	name, about string
	measure     func(*run)
}

func (s scenario) hasTimeline() bool {
	_, ok := timelines[s.name]
	return ok
}

var scenarios = []scenario{
	{"admit", "one hot key, 32 goroutines", measureAdmit},
	{"rate", "Redis calls at 5,000 admissions a second", measureRate},
	{"cold", "10,000 cold keys", measureCold},
	{"noop", "no-op tasks under a limit that never binds", measureNoop},
	{"batch", "a file through worker batch with no Redis, beside a plain loop", measureBatch},
	{"api", "tasks submitted by HTTP, beside asynq's client", measureAPI},
	{"proxy", "the proxy beside a bare ReverseProxy, and with 2,000 requests waiting", measureForward},
	{"fleet", "4,000 tasks at 200/1s on 3 workers", measureFleet},
	{"cpu", "the same, beside retries with 100 ms polls", besideRecipe(polling)},
	{"sleep", "the same, beside sleeping in the handler", besideRecipe(sleeping)},
	{"backlog", "a backlog under 2,000/1s", measureBacklog},
	{"bytes", "Redis memory for tasks that workers park", measureBytes},
	{"parked", "up to 1,000,000 parked tasks and 100,000 keys (minutes)", measureParked},
	{"list", "one key's tasks among 1,000,000 that are parked (minutes)", parkedTasks.measureList},
	{"listpending", "the same, among pending ones (a minute)", pendingTasks.measureList},
	{"listfailed", "the same, among failed ones (a minute)", failedTasks.measureList},
	{"idle", "what idle workers cost, and how soon they start a task", measureIdle},
	{"noretry", "14,000 MaxRetry(0) tasks at 100/1s (minutes)", measureNoRetry},
	{"tenant", "a task behind another tenant's 10,000", measureTenant},
	{"slots", "5 slots of 200 ms calls", measureSlots},
	{"pushback", "the time for a pushback to reach all workers", measurePushback},
	{"change", "the time for a live change to reach parked tasks", measureChange},
	{"windows", "backlogs against sliding, fixed and bucket APIs", measureWindows},
	{"spacing", "backlogs under a bucket with a burst of 1", measureSpacing},
	{"far1", "parked tasks with Redis 1 ms away", measureFar(time.Millisecond, farTarget{rates: 1.5, concurrency: 1.5})},
	{"far5", "the same, 5 ms away", measureFar(5*time.Millisecond, farTarget{rates: 4, concurrency: 4})},
	{"far20", "the same, 20 ms away", measureFar(20*time.Millisecond, farTarget{rates: 3, concurrency: 3})},
	{"usekey", "the share used of 50/1s, with Redis 4 and 20 ms away", oneSlidingKey.measureUse},
	{"use10", "the same, shared by 10 tenants with limits of their own", sharedByTenants(10).measureUse},
	{"use200", "the same, shared by 200", sharedByTenants(200).measureUse},
	{"usebucket", "the same, of a bucket with a burst of 1", defaultBucket.measureUse},
	{"useslots", "the same, of 5 slots of 200 ms calls", fiveSlots.measureUse},
	{"calls", "Redis calls a task with 20 workers on one key", measureCalls},
	{"sleepers", "a busy key beside 5,000 that wait for tomorrow", measureSleepers},
	{"recovery", "the rate after a pushback, with Redis 2 ms away", measureRecovery},
	{"queues", "one worker on 200 queues", measureQueues},
	{"tiers", "100,000 tenants with tiers, beside the same with none", measureTiers},
	{"shares", "tenants of different weights at a shared limit", measureShares(0)},
	{"shares4", "the same, with Redis 4 ms away", measureShares(4 * time.Millisecond)},
	{"urgent", "urgent calls behind a backlog of 100,000", measureUrgent(0)},
	{"urgent4", "the same, with Redis 4 ms away", measureUrgent(4 * time.Millisecond)},
	{"dead", "a healthy tenant beside 3 or 100 whose calls all fail (minutes)", measureDeadTenants},
	{"hidden", "200 tenants at an API that allows 40 a second under a shared 100", measureSharedHiddenLimit},
	{"changing", "an API that allows 60, 20 and 90 a second under a declared 120", measureChanging},
	{"steady", "an API that allows a steady 60 a second under a declared 120", measureSteady},
	{"random", "an API that refuses one call in ten whatever the rate", measureRandom},
	{"isolated", "the rate after one 429", measureIsolated},
	{"outage", "an API that is down for 60 s", measureOutage},
}

func main() {
	log.SetFlags(0)
	if spec := os.Getenv(workerVariable); spec != "" {
		serveAsWorker(spec)
		return
	}
	if target := os.Getenv(bareProxyVariable); target != "" {
		serveAsBareProxy(target)
	}
	if os.Getenv(emptyServerVariable) != "" {
		serveNothing()
	}
	if spec := os.Getenv(loopVariable); spec != "" {
		if err := runLoop(spec); err != nil {
			log.Fatal(err)
		}
		return
	}
	r := &run{backlogs: map[recipe]outcome{}}
	flag.Float64Var(&r.scale, "scale", 1, "shrink tasks, times and rounds to this share, for a quick try")
	flag.StringVar(&r.profiles, "cpuprofile", "", "write CPU profiles of each scenario and its Sluice workers into this `directory`")
	flag.StringVar(&r.plotFile, "plot", "", "also draw calls over time to this .png or .svg `file`; the scenario \"plot\" does only that")
	flag.StringVar(&r.adaptPlotFile, "plot-adapt", "", "also draw the scenarios changing and outage to this .png or .svg `file`")
	flag.Usage = usage
	flag.Parse()
	chosen, err := choose(r, flag.Args())
	if err != nil {
		log.Fatal(err)
	}
	if !measureAll(r, chosen) {
		os.Exit(1)
	}
}

func usage() {
	fmt.Fprintln(os.Stderr, "usage: go run . [flags] [SCENARIO...]")
	flag.PrintDefaults()
	fmt.Fprintln(os.Stderr, "scenarios:")
	for _, s := range scenarios {
		fmt.Fprintf(os.Stderr, "  %-11s %s\n", s.name, s.about)
	}
	fmt.Fprintf(os.Stderr, "  %-11s %s\n", "adapt", "the last five, in about five minutes")
}

func choose(r *run, names []string) ([]scenario, error) {
	if !(r.scale > 0 && r.scale <= 1) {
		return nil, fmt.Errorf("-scale is %v, and must be above 0 and at most 1", r.scale)
	}
	for option, file := range map[string]string{"-plot": r.plotFile, "-plot-adapt": r.adaptPlotFile} {
		if file != "" && !slices.Contains([]string{".png", ".svg"}, filepath.Ext(file)) {
			return nil, fmt.Errorf("%s is %q, and must end in .png or .svg", option, file)
		}
	}
	var chosen []scenario
	if len(names) == 0 {
		chosen = slices.Clone(scenarios)
	}
	for _, name := range names {
		i := slices.IndexFunc(scenarios, func(s scenario) bool { return s.name == name })
		switch {
		case i >= 0:
			chosen = append(chosen, scenarios[i])
		case name == "adapt":
			chosen = append(chosen, slices.DeleteFunc(slices.Clone(scenarios), func(s scenario) bool { return !s.hasTimeline() })...)
		case name != "plot":
			return nil, fmt.Errorf("there is no scenario %q: -help lists them, and flags go first", name)
		case r.plotFile == "":
			return nil, errors.New("the scenario plot needs -plot FILE")
		}
	}
	for _, s := range chosen {
		if s.hasTimeline() {
			r.chosenTimelines = append(r.chosenTimelines, s.name)
		}
	}
	if r.adaptPlotFile != "" {
		r.chosenTimelines = append(r.chosenTimelines, "changing", "outage")
		chosen = append(chosen, scenario{"plot-adapt", "calls over time, beside what the API allows", drawAdapt})
	}
	if r.plotFile != "" {
		chosen = append(chosen, scenario{"plot", "calls over time", drawCalls})
	}
	return chosen, nil
}

func measureAll(r *run, chosen []scenario) (sound bool) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	for _, s := range chosen {
		if ctx.Err() == nil {
			r.perform(ctx, s)
		}
	}
	r.print(os.Stdout)
	return len(r.failures) == 0
}
