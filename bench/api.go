package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hibiken/asynq"
)

const (
	apiToken = "0123456789abcdef0123456789abcdef"
	// emptyServerVariable has this program answer each request with a 202, and do nothing else.
	emptyServerVariable = "SLUICE_BENCH_EMPTY_SERVER"
	apiPayload          = `{"tenant":"acme","order":17}`
	apiConfig           = `redis: redis://%s
listen: 127.0.0.1:0
token: ` + apiToken + `
limits:
  api: {rate: 100/s}
tasks:
  call:
    url: http://127.0.0.1/
    limits: {name: api, key: tenant}
`
)

// measureAPI pauses the queue, so that both sides only enqueue.
func measureAPI(r *run) {
	dir := must(os.MkdirTemp("", "sluice-bench"))
	defer os.RemoveAll(dir)
	program, tasks := r.buildProgram(dir), r.scaled(30_000, 2000)
	for _, withIDs := range []bool{false, true} {
		var own, stock, empty submitCosts
		var ratios []float64
		for range r.scaled(rounds, 1) {
			ratios = append(ratios, r.submitRound(program, tasks, withIDs, &own, &stock, &empty))
		}
		measure := textf("Tasks submitted by HTTP, %d callers", goroutines)
		if withIDs {
			measure = "The same, each with an ID"
		}
		r.add(measure, textf("%.0f/s, %.2f of the peer's", median(own.rates), median(ratios)), textf("asynq's client %.0f/s", median(stock.rates)), "at least 0.5", median(ratios) >= 0.5)
		r.note("Their CPU a task", textf("%.0f µs in the caller, %.0f in the worker, %.0f in Redis", median(own.caller), median(own.worker), median(own.redis)),
			textf("%.0f µs in the caller, %.0f in Redis", median(stock.caller), median(stock.redis)))
		r.note("The same requests to a server that does nothing", "", textf("%.0f/s, %.2f of asynq's client", median(empty.rates), median(empty.rates)/median(stock.rates)))
	}
}

// submitCosts holds each round's tasks a second, and its µs of CPU a task in each process.
type submitCosts struct{ rates, caller, worker, redis []float64 }

func (r *run) submitRound(program string, tasks int, withIDs bool, own, stock, empty *submitCosts) (ratio float64) {
	server := r.startRedis()
	defer server.stop()
	inspector := asynq.NewInspectorFromRedisClient(server.Client)
	check(inspector.PauseQueue("default"))
	served := r.serveAPI(program, server)
	defer served.kill()

	var ids atomic.Int64
	rate := func(costs *submitCosts, submit func(ctx context.Context, id string) error) float64 {
		each := func(ctx context.Context, _ string) (bool, error) {
			if id := ids.Add(1); withIDs {
				return true, submit(ctx, fmt.Sprint("order-", id))
			}
			return true, submit(ctx, "")
		}
		must(hammer(r.ctx, each, hotKey, tasks/10)) // opens the connections
		caller, worker, redis, began := ownCPU(), served.cpu(), server.cpu(r.ctx), time.Now()
		must(hammer(r.ctx, each, hotKey, tasks))
		perSecond := float64(tasks) / time.Since(began).Seconds()
		perTask := func(cpu time.Duration) float64 { return float64(cpu.Microseconds()) / float64(tasks) }
		costs.rates, costs.caller = append(costs.rates, perSecond), append(costs.caller, perTask(ownCPU()-caller))
		costs.worker, costs.redis = append(costs.worker, perTask(served.cpu()-worker)), append(costs.redis, perTask(server.cpu(r.ctx)-redis))
		return perSecond
	}
	transport := &http.Transport{MaxIdleConnsPerHost: goroutines}
	defer transport.CloseIdleConnections()
	ownRate := rate(own, func(ctx context.Context, id string) error { return submitByHTTP(ctx, transport, served.url, id) })
	client := asynq.NewClientFromRedisClient(server.Client)
	stockRate := rate(stock, func(ctx context.Context, id string) error {
		options := []asynq.Option{asynq.Retention(24 * time.Hour)}
		if id != "" {
			options = append(options, asynq.TaskID(id))
		}
		_, err := client.EnqueueContext(ctx, asynq.NewTask("call", []byte(apiPayload)), options...)
		return err
	})
	if stored := must(inspector.GetQueueInfo("default")).Size; int64(stored) != ids.Load() {
		r.failf("Redis has %d of the %d tasks that were submitted", stored, ids.Load())
	}
	command := exec.CommandContext(r.ctx, must(os.Executable()))
	command.Env = append(os.Environ(), emptyServerVariable+"=1")
	idle := startHTTP(command)
	defer idle.kill()
	rate(empty, func(ctx context.Context, id string) error { return submitByHTTP(ctx, transport, idle.url, id) })
	return ownRate / stockRate
}

func serveNothing() {
	serveHTTP(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusAccepted) }))
}

func submitByHTTP(ctx context.Context, transport http.RoundTripper, url, id string) error {
	body := `{"task":"call","payload":` + apiPayload
	if id != "" {
		body += `,"id":"` + id + `"`
	}
	request := must(http.NewRequestWithContext(ctx, http.MethodPost, url+"/v1/tasks", strings.NewReader(body+"}")))
	request.Header.Set("Authorization", "Bearer "+apiToken)
	reply, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusAccepted {
		return fmt.Errorf("the tasks API answered %s", reply.Status)
	}
	_, err = io.Copy(io.Discard, reply.Body)
	return err
}

func (r *run) serveAPI(program string, server *redisServer) *httpProcess {
	config := filepath.Join(server.dir, "sluice.yaml")
	check(os.WriteFile(config, fmt.Appendf(nil, apiConfig, server.addr), 0o600))
	return startHTTP(exec.CommandContext(r.ctx, program, "run", "--config", config))
}
