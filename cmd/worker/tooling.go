package main

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"

	"github.com/alecthomas/kong"

	"github.com/sluice/sluice/internal/program/completion"
	"github.com/sluice/sluice/internal/program/schema"
)

// tooling is the part of the command line that describes the program itself.
type tooling struct {
	Schema     schemaCommand     `cmd:"" help:"Print the config's JSON Schema, for editors."`
	Completion completionCommand `cmd:"" help:"Print a script that completes commands in bash, zsh or fish."`
	Version    kong.VersionFlag  `help:"Print the version."`
}

type schemaCommand struct{}

func (schemaCommand) Help() string {
	return `Save it with "worker schema > sluice.schema.json". Editors that use yaml-language-server find it by a first line in the config:

	# yaml-language-server: $schema=sluice.schema.json`
}

func (schemaCommand) Run() error { return schema.Write(os.Stdout) }

type completionCommand struct {
	Shell string `arg:"" enum:"bash,zsh,fish" help:"bash, zsh or fish."`
}

func (completionCommand) Help() string {
	return `Add the line for your shell to its startup file:

	source <(worker completion bash)
	source <(worker completion zsh)    # after compinit
	worker completion fish | source`
}

func (c completionCommand) Run() error {
	return completion.WriteScript(os.Stdout, c.Shell)
}

// version is set by the linker in a release.
var version string

// describeBuild falls back on the version that the go command recorded.
func describeBuild() string {
	recorded := "(unknown)"
	if info, ok := debug.ReadBuildInfo(); ok {
		recorded = cmp.Or(info.Main.Version, recorded)
	}
	return fmt.Sprintf("Sluice %s %s %s/%s", cmp.Or(version, recorded), runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
