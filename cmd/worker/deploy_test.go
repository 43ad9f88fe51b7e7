package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"go.yaml.in/yaml/v4"

	"github.com/sluice/sluice/internal/testkit/redistest"
)

const deployDir = "../../deploy"

func deployFile(t *testing.T, name string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(deployDir, name))
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func deployYAML[T any](t *testing.T, name string) (value T) {
	t.Helper()
	if err := yaml.Unmarshal([]byte(deployFile(t, name)), &value); err != nil {
		t.Fatalf("%s: %v", name, err)
	}
	return value
}

// runTool fails the test if the tool fails. Outside CI it skips the test if the tool is missing.
func runTool(t *testing.T, name string, args ...string) string {
	t.Helper()
	if _, err := exec.LookPath(name); err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	output, err := exec.CommandContext(t.Context(), name, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %v: %v\n%s", name, args, err, output)
	}
	return string(output)
}

func TestSystemdAcceptsTheUnit(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("systemd runs only on Linux")
	}
	s := newSite(t, "", nil)
	program, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	s.write("sluice.service", strings.ReplaceAll(deployFile(t, "sluice.service"), "/usr/local/bin/worker", program))
	// An unknown setting is only a warning, and leaves the exit status at 0.
	if output := runTool(t, "systemd-analyze", "verify", filepath.Join(s.dir, "sluice.service")); strings.Contains(output, "sluice.service") {
		t.Error(output)
	}
}

// newDeployedSite has the sample config, and the variables that it names.
func newDeployedSite(t *testing.T) *site {
	s := newSite(t, deployFile(t, "sluice.yaml"), nil)
	s.env = append(s.env, "REDIS_URL=redis://"+redistest.Addr(t), "MAIL_TOKEN=secret", "SLUICE_TOKEN="+listenToken)
	return s
}

func onAnyPort(command string) string {
	return regexp.MustCompile(`\S*:8080`).ReplaceAllString(command, "127.0.0.1:0")
}

func (s *site) find(pattern, text string) string {
	s.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(text)
	if match == nil {
		s.Fatalf("nothing matches %s in\n%s", pattern, text)
	}
	return match[1]
}

func TestTheUnitsCommandsStartReloadAndStop(t *testing.T) {
	s, unit := newDeployedSite(t), deployFile(t, "sluice.service")
	p := s.start(onAnyPort(s.find(`(?m)^ExecStart=\S+/worker (.*)$`, unit)))
	s.await("the worker to start", func() bool { return strings.Contains(p.stderr.String(), `"working"`) })
	s.write("c.yaml", strings.Replace(s.read("c.yaml"), "limits:\n", "limits:\n  added: {rate: 1/s}\n", 1))
	s.start(s.find(`(?m)^ExecReload=\S+/worker (.*)$`, unit)).exits(0, "added")
	s.find(`(?m)^ExecReload=/bin/kill (-HUP) \$MAINPID$`, unit)
	p.signal(syscall.SIGHUP)
	s.await("the new limit", func() bool { return strings.Contains(s.get(p, "/metrics"), `"added"`) })
	p.signal(syscall.SIGTERM).exits(0)
}

func TestTheContainersCommandAnswersItsProbesAndGuardsItsDashboard(t *testing.T) {
	type probe struct {
		HTTPGet struct{ Path string } `yaml:"httpGet"`
	}
	type container struct {
		Args      []string
		Startup   probe `yaml:"startupProbe"`
		Liveness  probe `yaml:"livenessProbe"`
		Readiness probe `yaml:"readinessProbe"`
	}
	type deployment struct {
		Spec struct {
			Template struct {
				Spec struct{ Containers []container }
			}
		}
	}
	s, worker := newDeployedSite(t), deployYAML[deployment](t, "kubernetes.yaml").Spec.Template.Spec.Containers[0]
	command := strings.Join(worker.Args, " ")
	if got := strings.Join(decode[[]string](t, s.find(`(?m)^CMD (.*)$`, deployFile(t, "Dockerfile"))), " "); got != command {
		t.Errorf("the image runs %q, and the manifest %q", got, command)
	}
	p := s.start(onAnyPort(command))
	for _, probe := range []probe{worker.Startup, worker.Liveness, worker.Readiness} {
		if got := s.get(p, probe.HTTPGet.Path); got != "ok\n" {
			t.Errorf("%q answers %.100q", probe.HTTPGet.Path, got)
		}
	}
	s.wantsToken(p)
	p.signal(syscall.SIGTERM).exits(0)
}
