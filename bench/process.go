package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"time"

	"github.com/shirou/gopsutil/v4/process"

	"github.com/sluice/sluice/internal/testkit/redistest"
)

// workerProcess is this program again, run as a worker.
type workerProcess struct {
	cmd     *exec.Cmd
	orders  *json.Encoder
	replies *json.Decoder
	usage   *process.Process
}

// spawnWorker gives a process that waits for orderStart.
func (r *run) spawnWorker(spec workerSpec) *workerProcess {
	if spec.Recipe == sluice {
		r.workers++
		spec.Profile = r.profilePath(fmt.Sprintf("-worker%d", r.workers))
	}
	cmd := exec.CommandContext(r.ctx, must(os.Executable()))
	cmd.Env = append(os.Environ(), workerVariable+"="+string(must(json.Marshal(spec))))
	cmd.Stderr = os.Stderr
	redistest.DieWithParent(cmd)
	w := &workerProcess{cmd: cmd, orders: json.NewEncoder(must(cmd.StdinPipe())), replies: json.NewDecoder(must(cmd.StdoutPipe()))}
	check(cmd.Start())
	w.usage = must(process.NewProcess(int32(cmd.Process.Pid)))
	w.ask(orderReport)
	return w
}

func (w *workerProcess) ask(o order) (p progress) {
	err := w.orders.Encode(o)
	if err == nil {
		err = w.replies.Decode(&p)
	}
	if err != nil {
		check(fmt.Errorf("a worker process has ended: %w", err))
	}
	return p
}

func (w *workerProcess) cpu() time.Duration {
	times := must(w.usage.Times())
	return time.Duration((times.User + times.System) * float64(time.Second))
}

func (w *workerProcess) residentBytes() uint64 { return must(w.usage.MemoryInfo()).RSS }

func (w *workerProcess) kill() {
	_ = w.cmd.Process.Kill()
	_ = w.cmd.Wait()
}

// An httpProcess is a server in a process of its own.
type httpProcess struct {
	workerProcess
	url string
}

// serveHTTP is the other end of startHTTP. It never returns.
func serveHTTP(handler http.Handler) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	log.Printf("http://%s", listener.Addr())
	log.Fatal(http.Serve(listener, handler))
}

// startHTTP takes the address from the first URL that the process logs.
func startHTTP(cmd *exec.Cmd) *httpProcess {
	redistest.DieWithParent(cmd)
	output := must(cmd.StderrPipe())
	check(cmd.Start())
	address := regexp.MustCompile(`http://[\d.:]+`)
	var last string
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if last = lines.Text(); address.MatchString(last) {
			go func() { _, _ = io.Copy(os.Stderr, output) }()
			return &httpProcess{workerProcess: workerProcess{cmd: cmd, usage: must(process.NewProcess(int32(cmd.Process.Pid)))}, url: address.FindString(last)}
		}
	}
	_ = cmd.Wait()
	panic(abort{fmt.Errorf("a server did not start: %s", last)})
}
