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
}

// Paces lists the seconds that the task takes at each gate, in the lane's order, with what it asks there.
func (r Route) Paces() string {
	var text []byte
	for _, gate := range r.Lane.Gates() {
		demand := r.Demands[gate]
		limit, _ := gate.Split()
		text = append(strconv.AppendFloat(text, demand.Pace.Seconds(), 'f', -1, 64), '/')
		text = append(text, Asks("").With(Ask{Limit: limit, Cost: float64(demand.Cost), Tier: demand.Tier})...)
	}
	return string(text)
}

// PutArgs starts the arguments of a script that includes lua/put.lua.
func PutArgs(now time.Time, args ...any) []any {
	return append([]any{now.UnixMicro(), time.Now().Add(safetyNetSlack).Unix()}, args...)
}

// TaskArgs gives the arguments of putTask in lua/put.lua.
func TaskArgs(task *Encoded, route Route, place time.Time) []any {
	at := task.Info.NextProcessAt
	if at.IsZero() {
		at = time.Now()
	}
	return []any{
		rand.Text()[:12], task.Info.ID, task.message, task.Info.State.String(), at.Unix(), at.UnixNano(), task.Info.Group,
		task.uniqueKey, task.uniqueTTL, route.Lane.String(), route.Paces(), place.UnixMicro(),
	}
}

// Register adds the queue to asynq's list of queues, as an enqueue must.
func (q *Queue) Register(ctx context.Context) error {
	return q.rdb.SAdd(ctx, queuesKey, q.Name).Err()
}

// RegisteredQueues reads asynq's list of queues.
func RegisteredQueues(ctx context.Context, rdb redis.UniversalClient) ([]string, error) {
	return rdb.SMembers(ctx, queuesKey).Result()
}

// Enqueue writes the task as asynq would, but parks it if other tasks already
// wait at one of its gates.
func (q *Queue) Enqueue(ctx context.Context, task *Encoded, route Route, now time.Time) (parked bool, err error) {
	state, err := q.Run(ctx, enqueueScript, PutArgs(now, TaskArgs(task, route, now)...)...).Text()
	switch state {
	case "duplicate":
		return false, asynq.ErrDuplicateTask
	case "conflict":
		return false, asynq.ErrTaskIDConflict
	}
	return state == "scheduled" && task.Info.State == asynq.TaskStatePending, err
}
