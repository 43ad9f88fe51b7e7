// Package examples_test checks that each example still works in a module of the reader's own.
package examples_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

const sluice = "github.com/sluice/sluice"

func TestEachExampleImportsOnlyWhatAnotherModuleCan(t *testing.T) {
	root, err := filepath.Abs("..")
	check(t, err)
	entries, err := os.ReadDir(".")
	check(t, err)
	copied := 0
	for _, entry := range entries {
		if !entry.IsDir() {
			continue
		}
		copied++
		t.Run(entry.Name(), func(t *testing.T) {
			module := t.TempDir()
			check(t, os.CopyFS(module, os.DirFS(entry.Name())))
			// Sluice's own requirements stand in for go mod tidy, which needs the network.
			for _, name := range []string{"go.mod", "go.sum"} {
				content, err := os.ReadFile(filepath.Join(root, name))
				check(t, err)
				check(t, os.WriteFile(filepath.Join(module, name), content, 0o600))
			}
			runGo(t, module, "mod", "edit", "-module=example.com/copy", "-require="+sluice+"@v0.0.0", "-replace="+sluice+"="+root)
			// The same source is compiled here. Only its imports can fail elsewhere, as one of an internal package does.
			runGo(t, module, "list", "-deps", "-test", "./...")
		})
	}
	if copied == 0 {
		t.Fatal("found no examples")
	}
}

func runGo(t *testing.T, dir string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Dir = dir
	cmd.Env = append(cmd.Environ(), "GOPROXY=off", "GOWORK=off")
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, output)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
