package main

import (
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/alecthomas/kong"

	"github.com/sluice/sluice/internal/program/completion"
)

func TestTheProgramDescribesItselfWithNoConfig(t *testing.T) {
	s := newSite(t, "not: [a config", nil)
	s.start("--version").exits(0, "Sluice ", runtime.Version(), runtime.GOOS+"/"+runtime.GOARCH)
	if schema := decode[struct{ Title string }](t, s.start("schema").exits(0)); schema.Title != "Sluice config" {
		t.Errorf("got %+v", schema)
	}
	for shell, registration := range map[string]string{"bash": "-F _worker worker", "zsh": "#compdef worker", "fish": "complete -c worker"} {
		s.start("completion "+shell).exits(0, registration, " __complete ")
	}
	s.start("completion csh").exits(exitUsage, "bash", "zsh", "fish")
	s.start("__complete comp").exits(0, "completion\tPrint a script")
}

func TestAReleasesVersionOutranksTheRecordedOne(t *testing.T) {
	version = "v1.2.3"
	defer func() { version = "" }()
	if got := describeBuild(); !strings.HasPrefix(got, "Sluice v1.2.3 ") {
		t.Errorf("got %q", got)
	}
}

func TestCompletion(t *testing.T) {
	s := &site{T: t, dir: t.TempDir()}
	t.Chdir(s.dir)
	t.Setenv("SLUICE_CONFIG", "c.yaml")
	s.write("c.yaml", `
redis: ${UNSET}
limits: {mail: {}, maps: {}, search: {}}
tasks: {"mail:send": {}, "two words": {}, "$(date)": {}}
schedules: {nightly: {}}`)
	s.write("other.yaml", "limits: {other: {}}")
	s.write("broken.yaml", "limits: [")
	const files = ":files"
	for line, want := range map[string][]string{
		"bat":                              {"batch", "batches"},
		"hel":                              {},
		"limit re":                         {"reset", "resume"},
		"completion ":                      {"bash", "zsh", "fish"},
		"status --js":                      {"--json"},
		"status --task ":                   {}, // an ID, not a type
		"limit set --rate 1/s --ra":        {"--rate"},
		"limit set --mode ":                {"enforce", "observe"},
		"limit set --mode=o":               {"--mode=observe"},
		"limit pause --config=other.yaml ": {"other"},
		"limit pause --config=o":           {files},
		"status --json --js":               {},
		"limit pause --for 1m ma":          {"mail", "maps"},
		"limit pause mail ":                {},
		"limit pause -c other.yaml ":       {"other"},
		"limit pause -c broken.yaml ":      {},
		"limit pause -c missing.yaml ":     {},
		"enqueue -t ":                      {"mail:send"},
		"enqueue --format j":               {"jsonl", "json"},
		"tasks ":                           {"list", "retry", "drop"},
		"tasks retry --state ":             {"failed", "unknown", "expired", "retrying", "waiting"},
		"tasks list --limit s":             {"search"},
		"tasks drop --task ":               {"mail:send"},
		"schedules ":                       {"list", "run"},
		"enqueue --format x":               {"xlsx"},
		"schedules run ":                   {"nightly"},
		"run --config ":                    {files},
		"batch --output ":                  {files},
		"batch --dry-run -t mail:send i":   {files},
	} {
		var answer strings.Builder
		if err := completion.Answer(&answer, kong.Must(&commandLine{}).Model, strings.Split(line, " ")); err != nil {
			t.Fatal(err)
		}
		var got []string
		for candidate := range strings.Lines(answer.String()) {
			got = append(got, strings.Fields(candidate)[0])
		}
		if !slices.Equal(got, want) {
			t.Errorf("%q: got %q, want %q", line, got, want)
		}
	}
}

func TestBashCompletesOnlyThePieceAfterAColonOrAnEqualsSign(t *testing.T) {
	if _, err := exec.LookPath("bash"); err != nil {
		t.Skip(err)
	}
	var script strings.Builder
	if err := completion.WriteScript(&script, "bash"); err != nil {
		t.Fatal(err)
	}
	// The function stands in for the program, and answers with the last word that it is given.
	script.WriteString(`
worker() { printf '%snd\tits description\n' "${@: -1}"; }
COMP_LINE=$1 COMP_POINT=${#1}; _worker worker "$2"; echo "${COMPREPLY[@]}"`)
	for line, piece := range map[string]string{"worker enqueue -t mail:se": "se", "worker enqueue --task=se": "se", "worker se": "se", "worker enqueue ": ""} {
		got, err := exec.CommandContext(t.Context(), "bash", "-c", script.String(), "bash", line, piece).CombinedOutput()
		if want := piece + "nd\n"; err != nil || string(got) != want {
			t.Errorf("%q: got %q and %v, want %q", line, got, err, want)
		}
	}
}
