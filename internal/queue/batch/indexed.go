package batch

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/spf13/cast"

	"github.com/sluice/sluice/internal/queue"
)

const indexesPerCall = 200

var (
	openScript     = queue.NewPutScript(luaFiles, "open")
	feedScript     = queue.NewPutScript(luaFiles, "feed")
	endsScript     = queue.NewScript(luaFiles, "ends")
	withdrawScript = queue.NewScript(luaFiles, "withdraw")
)

var (
	// ErrGrown reports that another caller has given the batch more indexes.
	ErrGrown = errors.New("another command has added to the batch")
	// ErrCancelled reports a batch that takes no more tasks.
	ErrCancelled = errors.New("the batch is cancelled")
)

// An Indexed is a batch whose caller chooses each task's index, and keeps the meaning of each.
// Unlike one that is made with [Append], it can grow after its end, and take its tasks in any order.
type Indexed struct {
	Queue *queue.Queue
	ID    string
}

// An Origin says what a batch was made from.
type Origin struct {
	Total, Dropped int64
	// Fingerprint is that of a batch made with [Append].
	Fingerprint string
	// Run and Lines are as [Indexed.Grow] was given them, and empty if it was not called.
	Run, Lines string
}

// Origin returns ErrNotFound if the queue has no such batch.
func (b Indexed) Origin(ctx context.Context) (Origin, error) {
	record, err := b.Queue.Redis().HGetAll(ctx, b.Queue.Key("batch:"+b.ID)).Result()
	if err == nil && len(record) == 0 {
		err = ErrNotFound
	}
	return Origin{
		Total: cast.ToInt64(record["total"]), Dropped: cast.ToInt64(record["dropped"]),
		Fingerprint: record["fingerprint"], Run: record["run"], Lines: record["lines"],
	}, err
}

// A Growth takes a batch From one number of indexes To another, which may be the same.
type Growth struct {
	From, To int64
	Lines    string // a digest of what all the tasks ask for
	// Run and Keep count only if the batch is new.
	Run  string
	Keep time.Duration
}

// Grow gives the batch indexes with no tasks yet. From 0 it creates the batch if need be.
func (b Indexed) Grow(ctx context.Context, g Growth, now time.Time) error {
	if err := b.Queue.Register(ctx); err != nil {
		return err
	}
	args := queue.PutArgs(now, "batch", b.ID, "from", g.From, "total", g.To, "lines", g.Lines, "run", g.Run, "keep", g.Keep.Milliseconds())
	return b.run(ctx, openScript, args, ErrGrown)
}

// An IndexedTask is a task and its index.
type IndexedTask struct {
	Task
	Index int64
}

// Feed parks tasks at consecutive places from now on. It passes over an index whose
// task waits, runs or is done, and unless retryUnknown is set one whose outcome is unknown.
func (b Indexed) Feed(ctx context.Context, tasks []IndexedTask, retryUnknown bool, now time.Time) error {
	args := queue.PutArgs(now, "batch", b.ID, "retryUnknown", retryUnknown)
	for i, t := range tasks {
		args = t.addTo(args.Item("tasks", "index", t.Index), now.UnixMicro()+int64(i))
	}
	return b.run(ctx, feedScript, args, ErrCancelled)
}

// run gives refusal if the script replies 0.
func (b Indexed) run(ctx context.Context, script *redis.Script, args queue.Args, refusal error) error {
	accepted, err := b.Queue.Run(ctx, script, args).Bool()
	if err == nil && !accepted {
		return refusal
	}
	return notFoundIfNil(err)
}

// Withdraw drops those of the tasks that neither run nor have ended.
func (b Indexed) Withdraw(ctx context.Context, indexes []int64) error {
	for page := range slices.Chunk(indexes, indexesPerCall) {
		if err := b.Queue.Run(ctx, withdrawScript, b.withIndexes(page)).Err(); err != nil {
			return notFoundIfNil(err)
		}
	}
	return nil
}

func (b Indexed) withIndexes(indexes []int64) queue.Args {
	args := queue.Named("batch", b.ID)
	for _, index := range indexes {
		args = args.Item("tasks", "index", index)
	}
	return args
}

// An EndKind is a way in which a task ends.
type EndKind string

// A task that is ReplyLost is done, but asynq did not keep it or keeps it no longer.
const (
	Done      EndKind = "done"
	ReplyLost EndKind = "lost"
	Failed    EndKind = "failed"
	Dropped   EndKind = "dropped"
)

// An End is how a task ended.
type End struct {
	Index int64
	Kind  EndKind
	Text  string // the reply, or why it failed
}

func readEnd(r queue.Reply) End { return End{Kind: EndKind(r.Text("kind")), Text: r.Text("text")} }

// Ends visits those of the tasks that have ended.
func (b Indexed) Ends(ctx context.Context, indexes []int64, visit func(End) error) error {
	counted, err := b.Queue.Redis().Get(ctx, b.Queue.Key("batch-settled:"+b.ID)).Bytes()
	if err != nil && !errors.Is(err, redis.Nil) {
		return err
	}
	var left []int64
	for _, index := range indexes {
		if index/8 < int64(len(counted)) && counted[index/8]&(0x80>>(index%8)) != 0 {
			left = append(left, index)
		}
	}
	for len(left) > 0 {
		reply, err := b.Queue.Ask(ctx, endsScript, b.withIndexes(left[:min(len(left), indexesPerCall)]))
		if err != nil {
			return notFoundIfNil(err)
		}
		for _, end := range queue.Records(reply, "ends", readEnd) {
			if end.Index, left = left[0], left[1:]; end.Kind == "" {
				continue
			}
			if err := visit(end); err != nil {
				return err
			}
		}
	}
	return nil
}

// DeleteFailures frees what the batch keeps of its failed tasks. They still count.
func (b Indexed) DeleteFailures(ctx context.Context) error {
	q := b.Queue
	return q.Redis().Del(ctx, q.Key("batch-failed:"+b.ID), q.Key("batch-errors:"+b.ID), q.Key("batch-messages:"+b.ID)).Err()
}
