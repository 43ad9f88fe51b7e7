package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/testkit/cores"
	"github.com/sluice/sluice/internal/testkit/redistest"
)

const (
	asProgram = "SLUICE_TEST_AS_PROGRAM"
	patience  = 3 * time.Minute
)

// TestMain lets the tests run this binary as the program.
func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
	}
	// The tests mostly wait, so more of them can run than there are cores.
	if err := flag.Set("test.parallel", "6"); err != nil {
		panic(err)
	}
	// Under nohup the programs would inherit an ignored SIGHUP. A signal that is caught here starts afresh in them.
	if signal.Ignored(syscall.SIGHUP) {
		signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP)
	}
	cores.Share()
	os.Exit(m.Run())
}

// A site is a user's folder, with a config in it and an API to call.
type site struct {
	*testing.T
	dir   string
	env   []string
	redis string // the address of ${REDIS}
}

// newSite writes a config, in which ${API} is the handler's address and ${REDIS} an empty store's.
func newSite(t *testing.T, config string, api http.Handler) *site {
	t.Parallel()
	server := httptest.NewServer(api)
	t.Cleanup(server.Close)
	s := &site{T: t, dir: t.TempDir(), env: []string{asProgram + "=1", "SLUICE_CONFIG=c.yaml", "API=" + server.URL, "GORACE=atexit_sleep_ms=0"}}
	s.env = append(s.env, "XDG_STATE_HOME="+t.TempDir())
	if strings.Contains(config, "${REDIS}") {
		s.redis = redistest.Addr(t)
		s.env = append(s.env, "REDIS=redis://"+s.redis)
	}
	s.write("c.yaml", config)
	return s
}

func (s *site) write(name, content string) {
	s.Helper()
	if err := os.WriteFile(filepath.Join(s.dir, name), []byte(content), 0o600); err != nil {
		s.Fatal(err)
	}
}

func (s *site) read(name string) string {
	s.Helper()
	content, err := os.ReadFile(filepath.Join(s.dir, name))
	if err != nil {
		s.Fatal(err)
	}
	return string(content)
}

// numbered returns n payloads, whose ids count from 1.
func numbered(n int) string {
	var lines strings.Builder
	for i := range n {
		fmt.Fprintf(&lines, "{\"id\":%d}\n", i+1)
	}
	return lines.String()
}

type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

type process struct {
	*testing.T
	cmd            *exec.Cmd
	stdout, stderr transcript
}

func (s *site) start(command string) *process { return s.pipe("", command) }

func (s *site) pipe(input, command string) *process {
	s.Helper()
	program, err := os.Executable()
	if err != nil {
		s.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	p := &process{T: s.T, cmd: exec.CommandContext(ctx, program, strings.Fields(command)...)}
	p.cmd.Dir, p.cmd.Env = s.dir, s.env
	p.cmd.Stdin, p.cmd.Stdout, p.cmd.Stderr = strings.NewReader(input), &p.stdout, &p.stderr
	redistest.DieWithParent(p.cmd)
	if err := p.cmd.Start(); err != nil {
		s.Fatal(err)
	}
	s.Cleanup(func() {
		cancel()
		_ = p.cmd.Wait()
		if s.Failed() {
			s.Logf("worker %s\n%.3000s%.3000s", command, &p.stdout, &p.stderr)
		}
	})
	return p
}

// exits waits for the process, checks its status and that it printed each
// text, and returns its standard output.
func (p *process) exits(code int, texts ...string) string {
	p.Helper()
	_ = p.cmd.Wait()
	if got := p.cmd.ProcessState.ExitCode(); got != code {
		p.Fatalf("%v: exit status %d, want %d", p.cmd.Args[1:], got, code)
	}
	for _, text := range texts {
		if !strings.Contains(p.stdout.String()+p.stderr.String(), text) {
			p.Errorf("%v did not print %q", p.cmd.Args[1:], text)
		}
	}
	return p.stdout.String()
}

func (p *process) signal(signal os.Signal) *process {
	p.Helper()
	if err := p.cmd.Process.Signal(signal); err != nil {
		p.Fatal(err)
	}
	return p
}

func (s *site) await(what string, happened func() bool) {
	s.Helper()
	for deadline := time.Now().Add(patience); !happened(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.Fatal("gave up waiting for " + what)
		}
	}
}

func decode[T any](t testing.TB, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return value
}
