package queue

import (
	"context"
	"crypto/rand"
	"strconv"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
)

const (
	queuesKey = "asynq:queues"
	// A parked task is also in asynq's scheduled set, so that plain asynq would still
	// run it if Sluice were removed. That time is safetyNetSlack after its expected start.
	safetyNetSlack = time.Minute
)

var enqueueScript = NewPutScript(luaFiles, "enqueue")

// A Demand is what a task takes from one gate.
type Demand struct {
	Cost int64
	Tier string
	Pace time.Duration // the time that the gate's rates allow for that cost
}

// A Route says where a new task waits if it has to.
type Route struct {
	Lane    Lane // zero for a task that never waits
	Demands map[Gate]Demand
	Tiered  bool // the task names a tier
	// ViaPending means that a worker has to see the task before it waits, as for its policy.
	ViaPending bool
}

// Fields gives the route of a task that is to have this place, as lua/put.lua reads it.
func (r Route) Fields(place int64) []any {
	var paces []byte
	var asks Asks
	for _, gate := range r.Lane.Gates() {
		demand := r.Demands[gate]
		paces = append(strconv.AppendFloat(paces, demand.Pace.Seconds(), 'f', -1, 64), ' ')
		asks = asks.With(Ask{Limit: gate.Limit, Cost: float64(demand.Cost), Tier: demand.Tier})
	}
	return []any{"lane", r.Lane, "paces", string(paces), "asks", string(asks), "place", place, "viaPending", r.ViaPending}
}

// PutArgs starts the arguments of a script that includes lua/put.lua.
func PutArgs(now time.Time, fields ...any) Args {
	return Named("now", now.UnixMicro(), "nanoseconds", time.Now().UnixNano(), "safetyNet", time.Now().Add(safetyNetSlack).Unix()).With(fields...)
}

// WithTask adds to the list "tasks" a task for putTask in lua/put.lua.
func (a Args) WithTask(task *Encoded, route Route, place time.Time) Args {
	at := task.Info.NextProcessAt
	if at.IsZero() {
		at = time.Now()
	}
	return a.Item("tasks",
		"attempt", rand.Text()[:12], "id", task.Info.ID, "type", task.Info.Type, "message", task.message, "state", task.Info.State.String(),
		"seconds", at.Unix(), "group", task.Info.Group, "unique", task.uniqueKey, "ttl", task.uniqueTTL,
	).With(route.Fields(place.UnixMicro())...)
}

// Register adds the queue to asynq's list of queues, as an enqueue must.
func (q *Queue) Register(ctx context.Context) error {
	return q.rdb.SAdd(ctx, queuesKey, q.Name).Err()
}

// RegisteredQueues reads asynq's list of queues.
func RegisteredQueues(ctx context.Context, rdb redis.UniversalClient) ([]string, error) {
	return rdb.SMembers(ctx, queuesKey).Result()
}

// A NewTask is a task on its way into a queue.
type NewTask struct {
	Encoded *Encoded
	Route   Route
	Place   time.Time
}

// A Gatherer is a Redis client that gathers the tasks of concurrent calls of Enqueue, and gives them to [Queue.Put] together.
type Gatherer interface {
	Gather(ctx context.Context, q *Queue, task NewTask) (state string, err error)
}

// Put writes tasks in one script, which costs Redis less than one each. It gives the reply of lua/enqueue.lua.
func (q *Queue) Put(ctx context.Context, tasks []NewTask) (states []string, err error) {
	args := PutArgs(tasks[len(tasks)-1].Place)
	for _, task := range tasks {
		args = args.WithTask(task.Encoded, task.Route, task.Place)
	}
	return q.Run(ctx, enqueueScript, args).StringSlice()
}

func (q *Queue) putOne(ctx context.Context, task NewTask) (state string, err error) {
	if gatherer, gathers := q.rdb.(Gatherer); gathers {
		return gatherer.Gather(ctx, q, task)
	}
	states, err := q.Put(ctx, []NewTask{task})
	if err != nil {
		return "", err
	}
	return states[0], nil
}

// Enqueue writes the task as asynq would, but parks it if other tasks already
// wait at one of its gates and none is pending.
func (q *Queue) Enqueue(ctx context.Context, task *Encoded, route Route, now time.Time) (parked bool, err error) {
	state, err := q.putOne(ctx, NewTask{task, route, now})
	switch state {
	case "duplicate":
		return false, asynq.ErrDuplicateTask
	case "conflict":
		return false, asynq.ErrTaskIDConflict
	}
	return state == "scheduled" && task.Info.State == asynq.TaskStatePending, err
}
