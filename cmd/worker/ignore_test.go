package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// privateFiles are what the docs have a user keep in a checkout.
var privateFiles = []string{"env", "deploy/env", ".env", "prod.env", "client.key", "secrets/mail", "out.jsonl", "out.jsonl.journal", "orders.csv"}

func checkoutFile(t *testing.T, name string) string {
	t.Helper()
	return deployFile(t, "../"+name)
}

func TestGitIgnoresSecretsAndJournals(t *testing.T) {
	s := newSite(t, "", nil)
	s.write(".gitignore", checkoutFile(t, ".gitignore"))
	runTool(t, "git", "init", "--quiet", s.dir)
	for _, name := range privateFiles {
		runTool(t, "git", "-C", s.dir, "check-ignore", name)
	}
}

// sentToDocker reads a .dockerignore that is "*" and then exceptions.
func sentToDocker(t *testing.T) *regexp.Regexp {
	_, exceptions, found := strings.Cut(checkoutFile(t, ".dockerignore"), "\n*\n")
	if !found {
		t.Fatal(".dockerignore does not start by leaving everything out")
	}
	var patterns []string
	for line := range strings.FieldsSeq(exceptions) {
		pattern, isException := strings.CutPrefix(line, "!")
		if !isException {
			t.Fatalf(".dockerignore has %q among its exceptions", line)
		}
		patterns = append(patterns, strings.NewReplacer("**/", "(.*/)?", "*", "[^/]*", ".", `\.`).Replace(pattern))
	}
	return regexp.MustCompile("^(" + strings.Join(patterns, "|") + ")(/|$)")
}

func TestDockerGetsTheProgramsSourceAndNoSecret(t *testing.T) {
	sent := sentToDocker(t)
	for _, name := range append(privateFiles, ".git/config", "sluice.yaml", "cmd/worker/env") {
		if sent.MatchString(name) {
			t.Errorf("docker build is sent %s", name)
		}
	}
	const ownFiles = `{{if and .Module .Module.Main}}{{$dir := slice .Dir (len .Module.Dir)}}` +
		`{{range .GoFiles}}{{$dir}}/{{.}} {{end}}{{range .EmbedFiles}}{{$dir}}/{{.}} {{end}}{{end}}`
	source := strings.Fields(runTool(t, "go", "list", "-deps", "-f", ownFiles, "."))
	if len(source) == 0 {
		t.Fatal("go list names no source")
	}
	for _, name := range append(source, "go.mod", "go.sum") {
		if name = filepath.ToSlash(strings.TrimPrefix(name, string(os.PathSeparator))); !sent.MatchString(name) {
			t.Errorf("docker build is not sent %s", name)
		}
	}
}
