package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/shirou/gopsutil/v4/process"

	"github.com/sluice/sluice/internal/testkit/redistest"
)

const (
	batchSlots = 50
	batchRate  = 1_000_000 // a second, so that it never binds
)

const batchConfig = `concurrency: %d
log: {level: warn}
limits:
  api: {rate: %d/s}
tasks:
  call:
    url: %s
    limits: [{name: api}]
`

// fileJob is a file of lines to send to an API that answers at once.
type fileJob struct {
	dir, input, url string
	lines           int
	calls           atomic.Int64
}

// fileCosts has an element for each run of a program over the file.
type fileCosts struct {
	perSecond, cpuMillis, megabytes []float64
}

func measureBatch(r *run) {
	job := &fileJob{dir: must(os.MkdirTemp("", "sluice-bench")), lines: r.scaled(30_000, 1000)}
	defer os.RemoveAll(job.dir)
	api := httptest.NewServer(http.HandlerFunc(job.answer))
	defer api.Close()
	job.url = api.URL
	job.writeInput()
	config := filepath.Join(job.dir, "sluice.yaml")
	check(os.WriteFile(config, fmt.Appendf(nil, batchConfig, batchSlots, batchRate, job.url), 0o600))
	program := r.buildProgram(job.dir)

	var own, peer fileCosts
	for range r.scaled(3, 1) {
		job.run(r, "worker batch", &own, func(output string) *exec.Cmd {
			cmd := exec.CommandContext(r.ctx, program, "batch", "--config", config, "--task", "call", "--output", output, job.input)
			cmd.Env = append(os.Environ(), "XDG_STATE_HOME="+filepath.Dir(output))
			return cmd
		})
		job.run(r, "the plain loop", &peer, func(output string) *exec.Cmd {
			cmd := exec.CommandContext(r.ctx, must(os.Executable()))
			spec := loopSpec{URL: job.url, Input: job.input, Output: output}
			cmd.Env = append(os.Environ(), loopVariable+"="+string(must(json.Marshal(spec))))
			return cmd
		})
	}
	rate, peerRate := median(own.perSecond), median(peer.perSecond)
	r.add(textf("%d lines through worker batch, with no Redis", job.lines), textf("%.0f/s, %s", rate, percent(rate/peerRate)),
		textf("a plain loop %.0f/s", peerRate), "at least 50%, or 2,000/s", rate >= peerRate/2 || rate >= 2000)
	r.note("Their CPU a line", textf("%.2f ms", median(own.cpuMillis)), textf("a plain loop %.2f ms", median(peer.cpuMillis)))
	peak := median(own.megabytes)
	r.add("Their peak memory", textf("%.0f MB", peak), textf("a plain loop %.0f MB", median(peer.megabytes)), "under 300 MB", peak < 300)
}

// buildProgram builds the command worker, in its own module.
func (r *run) buildProgram(dir string) (path string) {
	path = filepath.Join(dir, "worker")
	build := exec.CommandContext(r.ctx, "go", "-C", "..", "build", "-o", path, "./cmd/worker")
	build.Stderr = os.Stderr
	if err := build.Run(); err != nil {
		check(fmt.Errorf("build worker: %w", err))
	}
	return path
}

func (j *fileJob) answer(w http.ResponseWriter, request *http.Request) {
	j.calls.Add(1)
	_, _ = io.Copy(io.Discard, request.Body)
	w.Header().Set("Content-Type", "application/json")
	_, _ = io.WriteString(w, `{"label":"positive"}`)
}

func (j *fileJob) writeInput() {
	j.input = filepath.Join(j.dir, "input.jsonl")
	file := must(os.Create(j.input))
	w := bufio.NewWriter(file)
	for i := range j.lines {
		fmt.Fprintf(w, `{"id":%d,"text":"The parcel came a day early, and nothing was broken."}`+"\n", i)
	}
	check(w.Flush())
	check(file.Close())
}

// run times a process from start to exit, and checks that each line made one call and has an outcome.
func (j *fileJob) run(r *run, name string, costs *fileCosts, command func(output string) *exec.Cmd) {
	output := filepath.Join(must(os.MkdirTemp(j.dir, "run")), "output.jsonl")
	cmd := command(output)
	var messages bytes.Buffer
	cmd.Stderr = &messages
	redistest.DieWithParent(cmd)
	j.calls.Store(0)

	began := time.Now()
	check(cmd.Start())
	peak, err := waitWithPeakMemory(cmd)
	took := time.Since(began)
	if err != nil {
		check(fmt.Errorf("%s: %w: %s", name, err, &messages))
	}
	calls, outcomes := int(j.calls.Load()), bytes.Count(must(os.ReadFile(output)), []byte("\n"))
	if calls != j.lines || outcomes != j.lines {
		r.failf("%s made %d calls and wrote %d outcomes for %d lines", name, calls, outcomes, j.lines)
	}
	cpu := cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	costs.perSecond = append(costs.perSecond, float64(j.lines)/took.Seconds())
	costs.cpuMillis = append(costs.cpuMillis, cpu.Seconds()*1000/float64(j.lines))
	costs.megabytes = append(costs.megabytes, float64(peak)/1e6)
}

// waitWithPeakMemory samples resident memory. The kernel's figure at exit
// would include what this process held when it started the other.
func waitWithPeakMemory(cmd *exec.Cmd) (peak uint64, err error) {
	usage := must(process.NewProcess(int32(cmd.Process.Pid)))
	ended := make(chan error)
	go func() { ended <- cmd.Wait() }()
	for {
		select {
		case err := <-ended:
			return peak, err
		case <-time.After(20 * time.Millisecond):
			if memory, err := usage.MemoryInfo(); err == nil { // it fails once the process has gone
				peak = max(peak, memory.RSS)
			}
		}
	}
}
