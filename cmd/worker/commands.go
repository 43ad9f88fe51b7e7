package main

import "github.com/sluice/sluice/internal/program/cli"

type commands struct {
	Demo      cli.Demo      `cmd:"" help:"Watch three workers share one limit. Needs no Redis and no config."`
	Check     cli.Check     `cmd:"" help:"Check a config, and print its limits and next scheduled runs."`
	Run       cli.Run       `cmd:"" help:"Work until stopped."`
	Enqueue   cli.Enqueue   `cmd:"" help:"Enqueue one task for each record of a JSON Lines, JSON or CSV file."`
	Batch     cli.Batch     `cmd:"" help:"Run a file through an API, and exit with a summary. Needs no Redis."`
	Batches   cli.Batches   `cmd:"" help:"Look at, cancel or retry batches."`
	Tasks     cli.Tasks     `cmd:"" help:"List, retry or drop tasks that have failed or wait."`
	Schedules cli.Schedules `cmd:"" help:"List the schedules, or run one now."`
	Status    cli.Status    `cmd:"" help:"Show what is waiting, why, and until when."`
	Limit     cli.Limit     `cmd:"" help:"Change or pause a limit on every worker."`
}
