// Package reload lets the program give a running worker a new config, which package worker does not offer its users.
package reload

import (
	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/declared"
	"github.com/sluice/sluice/internal/rules"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/throttle"
)

// Handler is for worker.Server.Start. It handles exactly the types that the server has in its rules.
type Handler struct {
	asynq.Handler
	// Settings are by type of task.
	Settings map[string]rules.Settings
	// Declaration is published in place of the worker's own, since it names the fields that the rules read.
	Declaration declared.Declaration
	Role        declared.Role
	// AwaitRunning is set by Start. After Stop, it waits for the tasks that are running, however long they take.
	AwaitRunning func()
	// Reload is set by Start. If it gives an error, nothing has changed.
	Reload func(Config) error
}

// Config is the part of a server's settings that can change while it runs.
type Config struct {
	Limits      map[string]throttle.Limit
	Tasks       scheduler.Rules
	Policies    scheduler.Policies
	Schedules   map[string]scheduler.Schedule
	Handler     asynq.Handler
	Settings    map[string]rules.Settings
	Declaration declared.Declaration
}
