package main

import (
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
	for shell, registration := range map[string]string{"bash": "-F __start_worker worker", "zsh": "#compdef worker", "fish": "complete -c worker"} {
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
	const files, nothingElse = ":0", ":4" // how an answer ends
	for line, want := range map[string][]string{
		"bat":                            {"batch", "batches", nothingElse},
		"hel":                            {nothingElse},
		"limit re":                       {"reset", "resume", nothingElse},
		"completion ":                    {"bash", "zsh", "fish", nothingElse},
		"status --js":                    {"--json", nothingElse},
		"status --task ":                 {nothingElse}, // an ID, not a type
		"limit set --rate 1/s --ra":      {"--rate", nothingElse},
		"limit set --mode ":              {"enforce", "observe", nothingElse},
		"limit set --mode=o":             {"observe", nothingElse},
		"limit pause --for 1m ma":        {"mail", "maps", nothingElse},
		"limit pause mail ":              {nothingElse},
		"limit pause -c other.yaml ":     {"other", nothingElse},
		"limit pause -c broken.yaml ":    {nothingElse},
		"limit pause -c missing.yaml ":   {nothingElse},
		"enqueue -t ":                    {"mail:send", nothingElse},
		"enqueue --format j":             {"jsonl", "json", nothingElse},
		"tasks ":                         {"drop", "list", "retry", nothingElse},
		"tasks retry --state ":           {"failed", "unknown", "retrying", "waiting", nothingElse},
		"tasks list --limit s":           {"search", nothingElse},
		"tasks drop --task ":             {"mail:send", nothingElse},
		"schedules ":                     {"list", "run", nothingElse},
		"enqueue --format x":             {"xlsx", nothingElse},
		"schedules run ":                 {"nightly", nothingElse},
		"run --config ":                  {files},
		"batch --output ":                {files},
		"batch --dry-run -t mail:send i": {files},
	} {
		var answer strings.Builder
		args := append([]string{"__complete"}, strings.Split(line, " ")...)
		if err := completion.Answer(&answer, kong.Must(&commandLine{}).Model, args); err != nil {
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
