package intercept

import (
	"context"
	"runtime"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/queue"
)

// This file records the tasks that succeed, many to a script. A task that ends alone is written at once, and those
// that end while a write is under way share the next. asynq waits for each task's write as it would for its
// own, so it renews the lease until then, and shuts down only afterwards.

var doneScript = queue.NewScript(luaFiles, "done")

// The digests of asynq's scripts for a task that has succeeded. It has one with and one without a retention,
// and each of those for a task with a unique lock too. If one changes, CheckContract fails.
const (
	asynqDoneSHA           = "1241eaa1c73409baaf1fea0c08d203a4911bda15"
	asynqDoneUniqueSHA     = "a2631c71357a54b4c3e7450b1757e7f3f49d6c81"
	asynqCompleteSHA       = "117dca952700588e559c7ace20b925096d587974"
	asynqCompleteUniqueSHA = "ce6833ccce362a8c0ee53beee413341daf52e39c"
)

const (
	// mostTasksInWrite keeps each script short.
	mostTasksInWrite = 64
	// longestWaitForWrite is how long a write waits for the one before, whose Redis may be far or whose connection may be stuck.
	longestWaitForWrite = 2 * time.Millisecond
)

// doneTask is what asynq asks to have written of a task that has succeeded. Times are in Unix seconds.
type doneTask struct {
	id          string
	uniqueLock  string // a key, or empty
	hasCallback bool
	// message is nil unless the task has a retention.
	message   []byte
	keptUntil int64
	// today is the key of the day's count of tasks.
	today          string
	todayExpiresAt int64
}

// readDone reads a call of asynq's, and tells false unless it is one of those four.
func readDone(sha string, keys []string, args []any) (task doneTask, isDone bool) {
	switch sha {
	case asynqDoneSHA, asynqDoneUniqueSHA:
		task.today = keys[3]
	case asynqCompleteSHA, asynqCompleteUniqueSHA:
		task.today = keys[4]
		task.keptUntil, _ = args[2].(int64)
		task.message, _ = args[3].([]byte)
	default:
		return task, false
	}
	if sha == asynqDoneUniqueSHA || sha == asynqCompleteUniqueSHA {
		task.uniqueLock = keys[len(keys)-1]
	}
	task.id, _ = args[0].(string)
	task.todayExpiresAt, _ = args[1].(int64)
	return task, true
}

// doneWriter has the writes of one queue, so that no queue waits for another's.
type doneWriter struct {
	queue *queue.Queue

	mu     sync.Mutex
	latest *doneWrite
}

// doneWrite is one run of lua/done.lua. The first task to join it sends it.
type doneWrite struct {
	// These are guarded by the writer's mu.
	args   queue.Args
	today  string
	tasks  int
	isSent bool

	answered chan struct{} // closed once the next two are set
	problems []string
	err      error
}

// write gives what asynq's own script would.
func (w *doneWriter) write(ctx context.Context, task doneTask) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	shared, index, before := w.join(task)
	if index == 0 {
		before.awaitBriefly()
		runtime.Gosched() // tasks that are ending at this moment can still join
		// The others depend on this call, so it outlives the task's context. The queue's pipe bounds it.
		w.send(context.WithoutCancel(ctx), shared)
	}
	<-shared.answered
	return shared.errorOf(index)
}

// join adds a task to the write that is next. If that begins a new write, it also gives the one before.
func (w *doneWriter) join(task doneTask) (shared *doneWrite, index int, before *doneWrite) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if shared = w.latest; shared == nil || shared.isSent || shared.tasks == mostTasksInWrite || shared.today != task.today {
		before = shared
		shared = &doneWrite{
			args:  queue.Named("today", task.today, "todayExpiresAt", task.todayExpiresAt),
			today: task.today, answered: make(chan struct{}),
		}
		w.latest = shared
	}
	shared.args = shared.args.Item("tasks", "id", task.id, "hasCallback", task.hasCallback)
	if task.uniqueLock != "" {
		shared.args = shared.args.With("uniqueLock", task.uniqueLock)
	}
	if task.message != nil {
		shared.args = shared.args.With("message", task.message, "keptUntil", task.keptUntil)
	}
	shared.tasks++
	return shared, shared.tasks - 1, before
}

func (w *doneWriter) send(ctx context.Context, shared *doneWrite) {
	w.mu.Lock()
	args := shared.args
	shared.args, shared.isSent = nil, true
	w.mu.Unlock()
	shared.problems, shared.err = w.queue.Run(ctx, doneScript, args).StringSlice()
	close(shared.answered)
}

// awaitBriefly returns at once if there is no such write.
func (d *doneWrite) awaitBriefly() {
	if d == nil {
		return
	}
	select {
	case <-d.answered:
	case <-time.After(longestWaitForWrite):
	}
}

func (d *doneWrite) errorOf(index int) error {
	if d.err == nil && d.problems[index] != "" {
		return scriptError(d.problems[index])
	}
	return d.err
}

// scriptError is one task's error within a reply. It is a [redis.Error], as it would be from a script of its own.
type scriptError string

var _ redis.Error = scriptError("")

func (e scriptError) Error() string { return string(e) }

func (scriptError) RedisError() {}
