package intercept

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/keys"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/testkit/redistest"
)

const defaultKeys = "asynq:{default}:"

// An asynqCall is what asynq sends for a task that has succeeded.
type asynqCall struct {
	source string
	keys   []string
	args   []any
}

// scriptTaker has asynq send the text of each script that ends a task.
type scriptTaker struct {
	*dealer
	calls chan asynqCall
}

func (s scriptTaker) EvalSha(ctx context.Context, sha string, keys []string, args ...any) *redis.Cmd {
	if sha != asynqDequeueSHA && strings.HasSuffix(keys[0], ":active") {
		return redis.NewCmdResult(nil, redis.ErrNoScript)
	}
	return s.dealer.EvalSha(ctx, sha, keys, args...)
}

func (s scriptTaker) Eval(_ context.Context, source string, keys []string, args ...any) *redis.Cmd {
	s.calls <- asynqCall{source, keys, args}
	return redis.NewCmdResult("OK", nil)
}

func callsOfAsynq(t *testing.T, tasks []queue.Message) (calls []asynqCall) {
	nowhere := newNowhere()
	defer nowhere.Close()
	taker := scriptTaker{&dealer{UniversalClient: nowhere, tasks: tasks}, make(chan asynqCall, len(tasks))}
	server := asynq.NewServerFromRedisClient(taker, asynq.Config{Concurrency: 1, LogLevel: asynq.FatalLevel, TaskCheckInterval: time.Millisecond})
	if err := server.Start(asynq.HandlerFunc(func(context.Context, *asynq.Task) error { return nil })); err != nil {
		t.Fatal(err)
	}
	defer server.Shutdown()
	for range tasks {
		call := <-taker.calls
		call.keys[slices.IndexFunc(call.keys, func(key string) bool { return strings.Contains(key, ":processed:") })] = defaultKeys + "processed:today"
		calls = append(calls, call)
	}
	return calls
}

func makeActive(t *testing.T, rdb *redis.Client, task queue.Message) {
	t.Helper()
	ctx, prefix := t.Context(), "asynq:{"+task.Queue+"}:"
	_, err := rdb.Pipelined(ctx, func(p redis.Pipeliner) error {
		p.LPush(ctx, prefix+"active", task.ID)
		p.ZAdd(ctx, prefix+"lease", redis.Z{Score: 1, Member: task.ID})
		p.HSet(ctx, prefix+"t:"+task.ID, "state", "active", "msg", "as it was enqueued")
		if task.UniqueLock != "" {
			p.Set(ctx, task.UniqueLock, task.ID, 0)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

// contents gives each key's value, and its days to live.
func contents(t *testing.T, rdb *redis.Client) map[string]string {
	ctx, all := t.Context(), map[string]string{}
	for _, key := range rdb.Keys(ctx, "*").Val() {
		switch rdb.Type(ctx, key).Val() {
		case "hash":
			all[key] = fmt.Sprintf("%q", rdb.HGetAll(ctx, key).Val())
		case "list":
			all[key] = fmt.Sprint(rdb.LRange(ctx, key, 0, -1).Val())
		case "zset":
			all[key] = fmt.Sprint(rdb.ZRangeWithScores(ctx, key, 0, -1).Val())
		default:
			all[key] = rdb.Get(ctx, key).Val()
		}
		all[key] += " " + rdb.TTL(ctx, key).Val().Round(24*time.Hour).String()
	}
	return all
}

func kindOfError(err error) string {
	for _, kind := range []string{"NOT FOUND", "INTERNAL", "WRONGTYPE"} {
		if err != nil && strings.Contains(err.Error(), kind) {
			return kind
		}
	}
	return fmt.Sprint(err)
}

func TestASharedWriteLeavesWhatAsynqsOwnScriptsDo(t *testing.T) {
	const lock, keptLock = defaultKeys + "unique:a", defaultKeys + "unique:b"
	tasks := []queue.Message{
		{ID: "plain", Queue: "default"},
		{ID: "unique", Queue: "default", UniqueLock: lock},
		{ID: "kept", Queue: "default", Retention: time.Hour},
		{ID: "both", Queue: "default", Retention: time.Minute, UniqueLock: keptLock},
	}
	calls := callsOfAsynq(t, tasks)
	inTurn := func(ctx context.Context, rdb *redis.Client) (errs []string) {
		for _, call := range calls {
			errs = append(errs, kindOfError(rdb.Eval(ctx, call.source, call.keys, call.args...).Err()))
		}
		return errs
	}
	together := func(ctx context.Context, rdb *redis.Client) (errs []string) {
		writer := &doneWriter{queue: queue.New(rdb, keys.DefaultPrefix, "default")}
		for _, call := range calls {
			task, _ := readDone(redis.NewScript(call.source).Hash(), call.keys, call.args)
			writer.join(task)
		}
		writer.send(ctx, writer.latest)
		for i := range calls {
			errs = append(errs, kindOfError(writer.latest.errorOf(i)))
		}
		return errs
	}
	stores := map[string]func(testing.TB) *redis.Client{
		"embedded": redistest.Simulated,
		"Redis":    func(t testing.TB) *redis.Client { return redistest.Real(t).Client(t) },
	}
	for storeName, open := range stores {
		t.Run(storeName, func(t *testing.T) {
			ctx, rdb := t.Context(), open(t)
			for name, commands := range map[string][][]any{
				"a new queue":               nil,
				"counts under way":          {{"SET", defaultKeys + "processed:today", 7}, {"SET", defaultKeys + "processed", 70}},
				"a total near its end":      {{"SET", defaultKeys + "processed", math.MaxInt64 - 513}},
				"a total at its end":        {{"SET", defaultKeys + "processed", math.MaxInt64}},
				"no task is active":         {{"DEL", defaultKeys + "active"}},
				"some are not active":       {{"LREM", defaultKeys + "active", 0, "plain"}, {"LREM", defaultKeys + "active", 0, "both"}},
				"one is active twice":       {{"LPUSH", defaultKeys + "active", "plain"}},
				"some have no lease":        {{"ZREM", defaultKeys + "lease", "unique", "kept"}},
				"some were deleted":         {{"DEL", defaultKeys + "t:unique", defaultKeys + "t:kept"}},
				"one is completed already":  {{"ZADD", defaultKeys + "completed", 5, "both"}},
				"the locks are not theirs":  {{"SET", lock, "another"}, {"DEL", keptLock}},
				"a lock of the wrong type":  {{"DEL", lock}, {"LPUSH", lock, "x"}},
				"a task of the wrong type":  {{"SET", defaultKeys + "t:kept", "x"}},
				"a list of the wrong type":  {{"SET", defaultKeys + "active", "x"}},
				"leases of the wrong type":  {{"SET", defaultKeys + "lease", "x"}},
				"nowhere to keep the tasks": {{"SET", defaultKeys + "completed", "x"}},
			} {
				// Each is sent twice, as when a reply is lost.
				outcome := func(end func(context.Context, *redis.Client) []string) ([]string, map[string]string) {
					rdb.FlushAll(ctx)
					for _, task := range tasks {
						makeActive(t, rdb, task)
					}
					for _, command := range commands {
						if err := rdb.Do(ctx, command...).Err(); err != nil {
							t.Fatal(err)
						}
					}
					errs := slices.Concat(end(ctx, rdb), end(ctx, rdb))
					return errs, contents(t, rdb)
				}
				wantErrs, want := outcome(inTurn)
				gotErrs, got := outcome(together)
				if !slices.Equal(gotErrs, wantErrs) || !maps.Equal(got, want) {
					t.Errorf("%s: got\n%q\n%v\nwant\n%q\n%v", name, gotErrs, got, wantErrs, want)
				}
			}
		})
	}
}

// retrier is a dispatcher that parks no task.
type retrier struct{ Dispatcher }

func (retrier) HasCallback(_, _ string) bool                   { return false }
func (retrier) Ending(_, _ string) (parked, surelyFailed bool) { return false, true }

func (retrier) Retry(ctx context.Context, write func() error) error {
	for {
		if err := write(); err == nil || ctx.Err() != nil {
			return err
		}
		time.Sleep(time.Second)
	}
}

// doneFixture has two queues, whose scripts take a trip each. It is for a test in a bubble.
type doneFixture struct {
	*redis.Client
	t      *testing.T
	client redis.UniversalClient
	writes atomic.Int64
	// trouble comes after a write has reached Redis, and may delay or replace its reply.
	trouble func(nth int64) error
}

const trip = time.Millisecond

func newDoneFixture(t *testing.T) *doneFixture {
	f := &doneFixture{Client: redistest.Simulated(t), t: t, trouble: func(int64) error { return nil }}
	f.client = Client(f, []*queue.Queue{queue.New(f, keys.DefaultPrefix, "default"), queue.New(f, keys.DefaultPrefix, "other")}, retrier{})
	return f
}

func (f *doneFixture) EvalSha(ctx context.Context, _ string, keys []string, args ...any) *redis.Cmd {
	nth := f.writes.Add(1)
	time.Sleep(trip)
	cmd := doneScript.Run(ctx, f.Client, keys, args...)
	if err := f.trouble(nth); err != nil {
		cmd.SetErr(err)
	}
	return cmd
}

// end has an active task succeed on a day, and gives how long asynq waited.
func (f *doneFixture) end(ctx context.Context, queueName, id, day string) time.Duration {
	makeActive(f.t, f.Client, queue.Message{ID: id, Queue: queueName})
	prefix, began := "asynq:{"+queueName+"}:", time.Now()
	keys := []string{prefix + "active", prefix + "lease", prefix + "t:" + id, prefix + "processed:" + day, prefix + "processed"}
	if err := f.client.EvalSha(ctx, asynqDoneSHA, keys, id, began.Add(time.Hour).Unix(), int64(math.MaxInt64)).Err(); err != nil {
		f.t.Errorf("task %s: %v", id, err)
	}
	return time.Since(began)
}

// endBehindFirst ends one task, and others while that is being written.
func (f *doneFixture) endBehindFirst(others int, end func(id string)) {
	var ends sync.WaitGroup
	ends.Go(func() { f.end(f.t.Context(), "default", "first", "monday") })
	time.Sleep(trip / 2)
	for i := range others {
		ends.Go(func() { end(strconv.Itoa(i)) })
	}
	ends.Wait()
}

func (f *doneFixture) wantCount(key string, want int) {
	f.t.Helper()
	if got, _ := f.Get(f.t.Context(), defaultKeys+key).Int(); got != want {
		f.t.Errorf("%s is %d, want %d", key, got, want)
	}
}

func TestATaskThatEndsAloneIsWrittenAtOnce(t *testing.T) {
	redistest.InBubble(t, func(t *testing.T) {
		f := newDoneFixture(t)
		for _, id := range []string{"a", "b"} {
			if took := f.end(t.Context(), "default", id, "monday"); took != trip {
				t.Errorf("task %s took %s, want one trip of %s", id, took, trip)
			}
		}
	})
}

func TestTasksThatEndDuringAWriteShareTheNext(t *testing.T) {
	for others, wantWrites := range map[int]int64{10: 2, mostTasksInWrite + 1: 3} {
		t.Run(strconv.Itoa(others), func(t *testing.T) {
			redistest.InBubble(t, func(t *testing.T) {
				f := newDoneFixture(t)
				f.endBehindFirst(others, func(id string) { f.end(t.Context(), "default", id, "monday") })
				if got := f.writes.Load(); got != wantWrites {
					t.Errorf("there were %d writes, want %d", got, wantWrites)
				}
				f.wantCount("processed", others+1)
			})
		})
	}
}

func TestATaskCountsOnTheDayThatAsynqNames(t *testing.T) {
	redistest.InBubble(t, func(t *testing.T) {
		f := newDoneFixture(t)
		f.endBehindFirst(2, func(id string) { f.end(t.Context(), "default", id, "day"+id) })
		f.wantCount("processed:day0", 1)
		f.wantCount("processed:day1", 1)
	})
}

func TestAStuckWriteHoldsUpItsQueueForAMomentAndNoOther(t *testing.T) {
	for queueName, most := range map[string]time.Duration{"default": trip + longestWaitForWrite, "other": trip} {
		t.Run(queueName, func(t *testing.T) {
			redistest.InBubble(t, func(t *testing.T) {
				f := newDoneFixture(t)
				f.trouble = func(nth int64) error {
					if nth == 1 {
						time.Sleep(3 * time.Second)
					}
					return nil
				}
				f.endBehindFirst(1, func(id string) {
					if took := f.end(t.Context(), queueName, id, "monday"); took > most {
						t.Errorf("the task took %s, want at most %s", took, most)
					}
				})
			})
		})
	}
}

func TestTasksWhoseReplyIsLostSucceedAndCountOnce(t *testing.T) {
	redistest.InBubble(t, func(t *testing.T) {
		f := newDoneFixture(t)
		f.trouble = func(nth int64) error {
			if nth <= 3 {
				return errors.New("connection reset")
			}
			return nil
		}
		f.endBehindFirst(5, func(id string) { f.end(t.Context(), "default", id, "monday") })
		f.wantCount("processed", 6)
		f.wantCount("processed:monday", 6)
	})
}

func TestTheEndOfOneTasksLeaseFailsNoOtherInItsWrite(t *testing.T) {
	redistest.InBubble(t, func(t *testing.T) {
		f := newDoneFixture(t)
		f.endBehindFirst(2, func(id string) {
			lease := trip / 4
			if id == "1" { // it joins the other's write
				time.Sleep(trip / 8)
				lease = time.Minute
			}
			ctx, cancel := context.WithTimeout(t.Context(), lease)
			defer cancel()
			if took := f.end(ctx, "default", id, "monday"); took > 2*trip {
				t.Errorf("task %s took %s, so it was tried again", id, took)
			}
		})
		f.wantCount("processed", 3)
	})
}

func TestABrokenBatchRecordFailsOnlyItsOwnTask(t *testing.T) {
	ctx, rdb := t.Context(), redistest.Client(t)
	q := queue.New(rdb, keys.DefaultPrefix, "default")
	rdb.Set(ctx, q.Key("batch:broken"), "not a hash", 0)
	rdb.HSet(ctx, q.Key("batch:sound"), "total", 2, "done", 0, "failed", 0, "dropped", 0)
	rdb.HSet(ctx, q.Key("schedule:nightly"), "run", "nightly@monday")
	writer, ids := &doneWriter{queue: q}, []string{"batch:broken:0", "batch:sound:0", "nightly@monday", "batch:sound:1"}
	for _, id := range ids {
		makeActive(t, rdb, queue.Message{ID: id, Queue: "default"})
		writer.join(doneTask{id: id, today: defaultKeys + "processed:today", todayExpiresAt: time.Now().Add(time.Hour).Unix()})
	}
	writer.send(ctx, writer.latest)
	for i, want := range []string{"WRONGTYPE", "<nil>", "<nil>", "<nil>"} {
		if got := kindOfError(writer.latest.errorOf(i)); got != want {
			t.Errorf("task %s gave %s, want %s", ids[i], got, want)
		}
	}
	got := []string{
		rdb.Get(ctx, defaultKeys+"processed").Val(), rdb.HGet(ctx, q.Key("batch:sound"), "done").Val(),
		rdb.HGet(ctx, q.Key("schedule:nightly"), "noted_state").Val(),
	}
	if want := []string{"4", "2", "done"}; !slices.Equal(got, want) {
		t.Errorf("asynq's total, the batch's count and the schedule's state are %q, want %q", got, want)
	}
}
