package cli

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/memnet"
	"github.com/sluice/sluice/internal/program/config"
	"github.com/sluice/sluice/internal/program/embedded"
	"github.com/sluice/sluice/internal/testkit/mockapi"
)

//go:embed demo.yaml
var demoConfig string

const (
	demoWorkers = 3
	demoTasks   = 400
	demoTimeout = 30 * time.Second // the timeout for steps that should take a second
)

// demoAPI is the mock API's own limit. It knows nothing of the config.
var demoAPI = mockapi.Config{Window: mockapi.Sliding, Count: 50, Per: time.Second, Latency: 20 * time.Millisecond}

var demoTenants = []string{"acme", "globex", "initech", "umbrella", "hooli"}

// Demo is the demo command.
type Demo struct {
	Listen string `placeholder:"ADDR" help:"Serve the dashboard here, and keep running while the API changes its limit and goes down. Off loopback, set SLUICE_TOKEN."`
}

// A demo is a fleet in one process. Its workers share nothing but the store.
type demo struct {
	*session // the first worker's, which also produces and serves
	api      atomic.Pointer[mockapi.API]
	listener *memnet.Listener // the API's
}

// Run shows a fleet at work.
func (c *Demo) Run(ctx context.Context) error {
	var d demo
	if c.Listen == "" {
		d.api.Store(mockapi.New(demoAPI))
	} else {
		d.api.Store(newBareAPI())
	}
	defer d.serveAPI().Close()
	store, err := embedded.Start()
	if err != nil {
		return err
	}
	defer store.Close()
	cfg, err := readDemoConfig()
	if err != nil {
		return err
	}
	cfg.Redis = config.RedisWith(store.Options())
	if c.Listen == "" {
		cfg.Schedules = nil
	}
	stop, err := d.startWorkers(ctx, cfg, c.Listen)
	defer stop()
	if err != nil {
		return err
	}
	fmt.Printf("%d workers share an in-memory store. The mock API allows %d calls in any second, and answers 429 beyond that.\n", demoWorkers, demoAPI.Count)
	if c.Listen != "" {
		return d.keepBusy(ctx)
	}
	return d.drainOnce(ctx)
}

func readDemoConfig() (*config.Config, error) {
	text := demoConfig
	if os.Getenv("SLUICE_TOKEN") != "" {
		text += "token: ${SLUICE_TOKEN}\n"
	}
	return config.Parse("demo.yaml", []byte(text), os.LookupEnv)
}

// serveAPI serves the mock API in memory.
func (d *demo) serveAPI() *http.Server {
	d.listener = memnet.Listen()
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { d.api.Load().ServeHTTP(w, r) })}
	go func() { _ = server.Serve(d.listener) }() // until Close
	return server
}

func (d *demo) startWorkers(ctx context.Context, cfg *config.Config, listen string) (stop func(), err error) {
	var stops []func()
	stop = func() {
		var group sync.WaitGroup
		for _, stop := range stops {
			group.Go(stop)
		}
		group.Wait()
	}
	for range demoWorkers {
		s, err := connect(ctx, cfg, cfg.Logger(os.Stderr), listen)
		if err != nil {
			return stop, err
		}
		s.dialAPI = d.listener.Dial
		shutdown, err := s.work(cfg.Queues)
		if err != nil {
			s.close()
			return stop, err
		}
		stops = append(stops, func() { shutdown(); s.close() })
		if d.session == nil {
			d.session, listen = s, ""
		}
	}
	return stop, nil
}

func demoTask(tenant string, retries int) *asynq.Task {
	return asynq.NewTask("mail:send", fmt.Appendf(nil, `{"tenant":%q}`, tenant), asynq.MaxRetry(retries))
}

// drainOnce enqueues a backlog with asynq's own client, and prints what the API counts.
func (d *demo) drainOnce(ctx context.Context) error {
	fmt.Printf("Enqueueing %d tasks for %d tenants at once, with no retries allowed.\n\n", demoTasks, len(demoTenants))
	producer := asynq.NewClientFromRedisClient(d.queue)
	for i := range demoTasks {
		if _, err := producer.EnqueueContext(ctx, demoTask(demoTenants[i%len(demoTenants)], 0)); err != nil {
			return err
		}
	}
	api := d.api.Load()
	for accepted := 0; accepted < demoTasks; {
		accepted = min(accepted+demoAPI.Count, demoTasks)
		step, cancel := context.WithTimeout(ctx, demoTimeout)
		err := api.Await(step, accepted)
		cancel()
		if err != nil {
			printReport(api.Report())
			return cmp.Or(ctx.Err(), errors.New("the backlog has stalled"))
		}
		calls := mockapi.Accepted(api.Calls())
		fmt.Printf("%5.1fs  %-*s %d\n", calls[accepted-1].At.Sub(calls[0].At).Seconds(), demoTasks/10, strings.Repeat("#", accepted/10), accepted)
	}
	printReport(api.Report())
	return nil
}

func printReport(report mockapi.Report) {
	fmt.Printf("\nThe API counted:\n  calls           %d\n  refusals (429)  %d\n  busiest second  %d, of %d allowed\n",
		report.Calls, report.Refused, report.Busiest, demoAPI.Count)
	if report.Failed > 0 {
		fmt.Printf("  failures (502)  %d\n", report.Failed)
	}
}
