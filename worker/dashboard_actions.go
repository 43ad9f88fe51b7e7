package worker

import (
	"context"
	"iter"
	"net/http"

	"github.com/sluice/sluice/internal/status/dashboard"
	"github.com/sluice/sluice/throttle"
)

// DashboardWithActions is [Inspector.Dashboard] with buttons that pause, resume and change a limit or
// one of its keys, and that list, retry and drop failed, unknown and expired tasks.
//
// authorize tells whether a request may act. It is asked when the page loads, and again for each action.
// Whomever it refuses gets the read-only page, so put the handler behind your own sign-in too. A nil authorize refuses all.
// A request from another site never acts. Each action goes to the Config's Logger, with the user if one is named.
func (in *Inspector) DashboardWithActions(authorize func(*http.Request) (user string, ok bool)) http.Handler {
	if authorize == nil {
		return in.Dashboard()
	}
	return dashboard.Handler(in.readDashboard, throttle.MaxKeyBytes, &dashboard.Controls{
		Authorize: authorize, Limiter: in.cfg.Limiter, Tasks: dashboardTasks{in}, Logger: in.cfg.Logger,
	})
}

type dashboardTasks struct{ in *Inspector }

func (dashboardTasks) filter(f dashboard.TaskFilter) TaskFilter {
	return TaskFilter{State: f.State, Type: f.Type, Queue: f.Queue, Limit: f.Limit, Key: f.Key, IDs: f.IDs}
}

func (d dashboardTasks) List(ctx context.Context, f dashboard.TaskFilter) iter.Seq2[ListedTask, error] {
	return d.in.Tasks(ctx, d.filter(f))
}

func (d dashboardTasks) Retry(ctx context.Context, f dashboard.TaskFilter) (int64, error) {
	return d.in.RetryTasks(ctx, d.filter(f))
}

func (d dashboardTasks) Drop(ctx context.Context, f dashboard.TaskFilter) (int64, error) {
	return d.in.DropTasks(ctx, d.filter(f))
}
