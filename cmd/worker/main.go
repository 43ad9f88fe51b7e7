// Worker calls HTTP APIs from an asynq queue without going over their rate
// limits. Run it with --help for its commands.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	_ "time/tzdata" // zones work on a machine without zone files

	"github.com/alecthomas/kong"

	"github.com/sluice/sluice/internal/program/completion"
	"github.com/sluice/sluice/internal/redact"
)

const (
	exitFailure     = 1
	exitUsage       = 2
	exitInterrupted = 130
)

const programName = "worker"

type commandLine struct {
	commands
	tooling
}

func main() { os.Exit(run(os.Args[1:])) }

func run(args []string) int {
	if len(args) == 0 {
		args = []string{"--help"}
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the process at once

	parser := kong.Must(&commandLine{},
		kong.Name(programName),
		kong.Vars{"version": describeBuild()},
		kong.Description("Call HTTP APIs from an asynq queue without going over their rate limits."),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true}),
		kong.BindTo(ctx, (*context.Context)(nil)))
	if args[0] == completion.Request {
		if err := completion.Answer(os.Stdout, parser.Model, args[1:]); err != nil {
			return report(err, exitFailure)
		}
		return 0
	}
	command, err := parser.Parse(args)
	if err != nil {
		return report(fmt.Errorf("%w (see --help)", err), exitUsage)
	}
	switch err := command.Run(); {
	case err == nil:
		return 0
	case ctx.Err() != nil && errors.Is(err, context.Canceled):
		return report(errors.New("interrupted"), exitInterrupted)
	default:
		return report(err, exitFailure)
	}
}

func report(err error, code int) int {
	fmt.Fprintln(os.Stderr, programName+":", redact.Printable(err.Error()))
	return code
}
