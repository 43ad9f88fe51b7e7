package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// This file measures the program's proxy. proxy.go is the link that delays Redis.

const (
	// bareProxyVariable has this program run as a bare ReverseProxy, for the URL that it holds.
	bareProxyVariable = "SLUICE_BENCH_BARE_PROXY"
	forwardToken      = "0123456789abcdef0123456789abcdef"
	waitingRequests   = 2000
)

const forwardConfig = `redis: redis://%s
listen: 127.0.0.1:0
token: %s
limits:
  hot: {rate: 1000000/s}
  slow: {rate: 1/s}
proxy:
  hot: {url: %[3]q, headers: {Authorization: Bearer sk-0123456789abcdef}, limits: hot}
  slow: {url: %[3]q, headers: {Authorization: Bearer sk-0123456789abcdef}, limits: slow, max_wait: 1h}
`

var chatRequest = `{"model":"small","messages":[{"role":"user","content":"` + strings.Repeat("The parcel came a day early. ", 35) + `"}]}`

func serveAsBareProxy(target string) {
	address := must(url.Parse(target))
	serveHTTP(&httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(address) },
		Transport: &http.Transport{MaxIdleConnsPerHost: goroutines},
	})
}

func measureForward(r *run) {
	dir := must(os.MkdirTemp("", "sluice-bench"))
	defer os.RemoveAll(dir)
	var job fileJob
	api := httptest.NewServer(http.HandlerFunc(job.answer))
	defer api.Close()
	store := r.startRedis()
	defer store.stop()
	config := filepath.Join(dir, "sluice.yaml")
	check(os.WriteFile(config, fmt.Appendf(nil, forwardConfig, store.addr, forwardToken, api.URL), 0o600))
	own := &forwarder{httpProcess: startHTTP(exec.CommandContext(r.ctx, r.buildProgram(dir), "run", "--config", config))}
	defer own.kill()
	peerCommand := exec.CommandContext(r.ctx, must(os.Executable()))
	peerCommand.Env = append(os.Environ(), bareProxyVariable+"="+api.URL)
	peer := &forwarder{httpProcess: startHTTP(peerCommand)}
	defer peer.kill()

	const span = time.Second
	for range r.scaled(5, 1) {
		for _, f := range []*forwarder{own, peer} {
			before := f.cpu()
			requests := float64(len(f.load(r.ctx, goroutines, span)))
			f.rates, f.costs = append(f.rates, requests/span.Seconds()), append(f.costs, (f.cpu()-before).Seconds()*1e6/requests)
			f.latencies = append(f.latencies, median(f.load(r.ctx, 1, span)))
		}
	}
	latency, peerLatency := time.Duration(median(own.latencies)), time.Duration(median(peer.latencies))
	r.add("A request through the proxy on a hot key, one at a time: median", exactMillis(latency),
		"a bare ReverseProxy "+exactMillis(peerLatency), "0.5 ms more", latency-peerLatency <= 500*time.Microsecond)
	rate, peerRate := median(own.rates), median(peer.rates)
	r.add(textf("Requests through it from %d callers", goroutines), textf("%.0f/s, %s", rate, percent(rate/peerRate)),
		textf("a bare ReverseProxy %.0f/s", peerRate), "at least 80%", rate >= 0.8*peerRate)
	r.note("Its CPU a request", textf("%.0f µs", median(own.costs)), textf("a bare ReverseProxy %.0f µs", median(peer.costs)))

	before, megabytes := own.megabytes(), own.memoryWhileWaiting(r, &job.calls)
	r.add(textf("Its peak memory while %d requests of 1 KB wait", waitingRequests),
		textf("%.0f MB, of which %.0f MB before they came", megabytes, before), "", "under 100 MB", megabytes < 100)
}

// A forwarder is a proxy in a process of its own.
type forwarder struct {
	*httpProcess
	rates, costs, latencies []float64
}

func (f *forwarder) megabytes() float64 { return float64(f.residentBytes()) / 1e6 }

func (f *forwarder) post(ctx context.Context, client *http.Client, name string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, f.url+"/proxy/"+name+"/chat", strings.NewReader(chatRequest))
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+forwardToken)
	request.Header.Set("Content-Type", "application/json")
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if _, err = io.Copy(io.Discard, response.Body); err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("a proxy answered %s", response.Status)
	}
	return err
}

// load gives the nanoseconds that each request took.
func (f *forwarder) load(ctx context.Context, callers int, span time.Duration) (all []float64) {
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: callers}}
	defer client.CloseIdleConnections()
	var group errgroup.Group
	took, end := make([][]float64, callers), time.Now().Add(span)
	for i := range callers {
		group.Go(func() error {
			for began := time.Now(); began.Before(end); began = time.Now() {
				if err := f.post(ctx, client, "hot"); err != nil {
					return err
				}
				took[i] = append(took[i], float64(time.Since(began)))
			}
			return nil
		})
	}
	check(group.Wait())
	for _, each := range took {
		all = append(all, each...)
	}
	return all
}

func (f *forwarder) memoryWhileWaiting(r *run, calls *atomic.Int64) (megabytes float64) {
	const seconds = 5
	ctx, leave := context.WithCancel(r.ctx)
	defer leave()
	group, ctx := errgroup.WithContext(ctx)
	client, began := &http.Client{Transport: &http.Transport{}}, time.Now()
	calls.Store(0)
	for range waitingRequests + seconds {
		group.Go(func() error { return f.post(ctx, client, "slow") })
	}
	for time.Since(began) < seconds*time.Second {
		r.sleep(50 * time.Millisecond)
		megabytes = max(megabytes, f.megabytes())
	}
	if ctx.Err() != nil {
		check(group.Wait())
	}
	if made, took := calls.Load(), time.Since(began); made > int64(took.Seconds())+1 {
		r.failf("the proxy made %d calls in %v, under a limit of one a second", made, took)
	}
	return megabytes
}
