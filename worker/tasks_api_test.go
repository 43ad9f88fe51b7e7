package worker_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/outcome"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

const apiToken = "a token for the tests"

// apiFleet has the types "call" and "other", which has a queue of its own. Payloads have a tenant, and may have a cost.
type apiFleet struct {
	*fleet
	options []asynq.Option
	tasks   http.Handler
}

func jsonField(name string) func(*asynq.Task) (string, error) {
	return func(task *asynq.Task) (string, error) {
		if value := gjson.GetBytes(task.Payload(), name); value.Exists() {
			return value.String(), nil
		}
		return "", fmt.Errorf("field %q is missing", name)
	}
}

func withAPI(f *fleet, policy worker.Policy) *apiFleet {
	cost := func(task *asynq.Task) (int64, error) { return gjson.GetBytes(task.Payload(), "cost").Int(), nil }
	f.rules = worker.Rules{"call": {{Limit: "api", Key: jsonField("tenant"), Cost: cost}}, "other": nil}
	f.policies = worker.Policies{"call": policy}
	f.asynq.Queues, f.asynq.DelayedTaskCheckInterval = map[string]int{"default": 1, "other": 1}, time.Second
	a := &apiFleet{fleet: f}
	a.tasks = a.newAPI(f.workerRedis, apiToken)
	return a
}

func (f *apiFleet) newAPI(rdb redis.UniversalClient, token string) http.Handler {
	inspector, err := worker.NewInspector(rdb, worker.Config{Limiter: f.limiter(), Tasks: f.rules, Policies: f.policies, Logger: slog.New(slog.DiscardHandler)})
	f.check(err)
	return inspector.TasksAPI(token, func(task *asynq.Task) ([]asynq.Option, error) {
		if task.Type() == "other" {
			return []asynq.Option{asynq.Queue("other")}, nil
		}
		return f.options, nil
	})
}

type apiReply struct{ *httptest.ResponseRecorder }

func (r apiReply) field(name string) string { return gjson.Get(r.Body.String(), name).String() }

func askAPI(api http.Handler, method, path, body string) apiReply {
	request, reply := httptest.NewRequestWithContext(context.Background(), method, path, strings.NewReader(body)), httptest.NewRecorder()
	request.Header.Set("Authorization", "Bearer "+apiToken)
	api.ServeHTTP(reply, request)
	return apiReply{reply}
}

func taskPath(id string) string { return "/v1/tasks/" + url.PathEscape(id) }

func submission(id, taskType, payload string, more ...string) string {
	quoted, _ := json.Marshal(id)
	return fmt.Sprintf(`{"id":%s,"task":%q,"payload":%s%s}`, quoted, taskType, payload, strings.Join(more, ""))
}

func (f *apiFleet) want(status int, method, path, body string) apiReply {
	f.t.Helper()
	reply := askAPI(f.tasks, method, path, body)
	if reply.Code != status || !json.Valid(reply.Body.Bytes()) {
		f.t.Fatalf("%s %s %.200s: %d %s, want %d", method, path, body, reply.Code, reply.Body, status)
	}
	return reply
}

func (f *apiFleet) submit(id, payload string, more ...string) apiReply {
	f.t.Helper()
	return f.want(http.StatusAccepted, "POST", "/v1/tasks", submission(id, "call", payload, more...))
}

func (f *apiFleet) wantState(id, wait, state string) apiReply {
	f.t.Helper()
	reply := f.want(http.StatusOK, "GET", taskPath(id)+"?wait="+wait, "")
	if reply.field("state") != state || reply.field("id") != id {
		f.t.Fatalf("got %s, want %q to be %s", reply.Body, id, state)
	}
	return reply
}

func (f *apiFleet) wantStarted(ids ...string) {
	f.t.Helper()
	var got []string
	for _, call := range f.api.Calls() {
		got = append(got, call.ID)
	}
	if !slices.Equal(got, ids) {
		f.t.Errorf("the tasks that started are %q, want %q", got, ids)
	}
}

func simulateAPI(t *testing.T, limit throttle.Limit, policy worker.Policy, test func(*testing.T, *apiFleet)) {
	simulate(t, func(t *testing.T) { test(t, withAPI(newSimulatedFleet(t, limit), policy)) })
}

func TestTheAPIPassesPayloadsAndRepliesWhole(t *testing.T) {
	simulateAPI(t, perSecond(100), worker.Policy{}, func(t *testing.T, f *apiFleet) {
		const payload = "{ \"z\" : 12345678901234567890123.10,\n\t\"tenant\":\"<\\u00e9>é\" }"
		replies := map[string][]byte{"a/b//../c": []byte(payload), "{é} ?#%2F@x": []byte("plain \"text\"\n"), "bytes": {0xff, 0}, "empty": nil}
		f.handle = func(ctx context.Context, task *asynq.Task) error {
			if string(task.Payload()) != payload {
				t.Errorf("the handler got %s", task.Payload())
			}
			id, _ := asynq.GetTaskID(ctx)
			_, err := task.ResultWriter().Write(replies[id])
			return err
		}
		f.start()
		for id, member := range map[string]string{
			"a/b//../c": `,"reply":` + payload, "{é} ?#%2F@x": `,"reply_text":"plain \"text\"\n"`, "bytes": `,"reply_base64":"/wA="`, "empty": "",
		} {
			location := f.submit(id, payload).Header().Get("Location")
			if got := f.want(http.StatusOK, "GET", location+"?wait=5s", "").Body.String(); !strings.HasSuffix(got, `"state":"done"`+member+"}\n") {
				t.Errorf("got %s, want it to end in %s", got, member)
			}
		}
	})
}

func TestTheAPIShowsEachStateOfATask(t *testing.T) {
	simulateAPI(t, every(1, time.Minute), worker.Policy{Merge: jsonField("do"), Expire: 20 * time.Second}, func(t *testing.T, f *apiFleet) {
		f.asynq.RetryDelayFunc = func(int, error, *asynq.Task) time.Duration { return 10 * time.Second }
		f.handle = func(_ context.Context, task *asynq.Task) error {
			time.Sleep(2 * time.Second)
			return map[string]error{
				"retrying": errors.New("not now"), "failed": fmt.Errorf("never: %w", asynq.SkipRetry),
				"unknown": fmt.Errorf("%w: %w", outcome.ErrUnknown, asynq.SkipRetry),
			}[gjson.GetBytes(task.Payload(), "do").Str]
		}
		f.start()
		for _, id := range []string{"done", "retrying", "failed", "unknown"} {
			f.submit(id, fmt.Sprintf(`{"tenant":%q,"do":%[1]q}`, id))
		}
		f.wantState("done", "1s", "running")
		f.submit("merged", `{"tenant":"done","do":"twin"}`)
		f.submit("expired", `{"tenant":"done","do":"twin"}`)
		if reply := f.wantState("merged", "5s", "merged"); reply.field("merged_into") != "expired" {
			t.Errorf("got %s", reply.Body)
		}
		if reply := f.wantState("retrying", "3s", "retrying"); reply.field("error") != "not now" || reply.field("expected_start") == "" {
			t.Errorf("got %s", reply.Body)
		}
		for state, reason := range map[string]string{"done": "", "failed": "never", "unknown": "outcome unknown", "expired": "expired before"} {
			if reply := f.wantState(state, "30s", state); !strings.HasPrefix(reply.field("error"), reason) {
				t.Errorf("got %s, want the error %q", reply.Body, reason)
			}
			f.want(http.StatusConflict, "DELETE", taskPath(state), "")
		}
	})
}

func TestTheAPIKeepsAnEndedTaskForADayOrItsRetention(t *testing.T) {
	simulateAPI(t, perSecond(100), worker.Policy{}, func(t *testing.T, f *apiFleet) {
		f.submit("day", `{"tenant":"a"}`)
		f.options = []asynq.Option{asynq.Retention(5 * time.Second)}
		f.submit("brief", `{"tenant":"a"}`)
		f.submit("cancelled", `{"tenant":"a"}`)
		f.want(http.StatusOK, "DELETE", taskPath("cancelled"), "")
		f.start()
		f.wantState("brief", "5s", "done")
		time.Sleep(20 * time.Second)
		f.want(http.StatusNotFound, "GET", taskPath("brief"), "")
		f.want(http.StatusNotFound, "GET", taskPath("cancelled"), "")
		if info, err := f.inspector.GetTaskInfo("default", "day"); err != nil || info.Retention != 24*time.Hour {
			t.Errorf("got %+v, %v", info, err)
		}
	})
}

func TestAnIDIsOneTaskWhateverItsQueue(t *testing.T) {
	f := withAPI(newFleet(t, perSecond(1000)), worker.Policy{})
	apis := []http.Handler{f.tasks, f.newAPI(f.rdb, apiToken)}
	bodies := func(id string) []string {
		return []string{submission(id, "call", `{"tenant":"a"}`), submission(id, "call", `{"tenant": "a"}`), submission(id, "other", `{"tenant":"a"}`)}
	}
	const ids, copies = 20, 4
	race := func(id string) (taken [3]int64) {
		var racers sync.WaitGroup
		for i := range 3 * copies {
			racers.Go(func() {
				reply := askAPI(apis[i%2], "POST", "/v1/tasks", bodies(id)[i%3])
				for reply.Code == http.StatusServiceUnavailable { // the machine has stalled
					reply = askAPI(apis[i%2], "POST", "/v1/tasks", bodies(id)[i%3])
				}
				if reply.Code == http.StatusAccepted {
					atomic.AddInt64(&taken[i%3], 1)
				} else if reply.Code != http.StatusConflict || reply.field("field") != "id" {
					t.Errorf("got %d %s", reply.Code, reply.Body)
				}
			})
		}
		racers.Wait()
		return taken
	}
	winners := map[string][3]int64{}
	for i := range ids {
		taken := race(fmt.Sprint(i))
		if winners[fmt.Sprint(i)] = taken; slices.Max(taken[:]) != copies || taken[0]+taken[1]+taken[2] != copies {
			t.Errorf("the three submissions were taken %v times, want one of them %d times", taken, copies)
		}
	}
	f.start()
	for id, first := range winners {
		f.wantState(id, "55s", "done")
		for _, claim := range f.rdb.Keys(t.Context(), "sluice:v1:id:*").Val() { // as after some seconds
			f.rdb.Del(t.Context(), claim)
		}
		if again := race(id); again != first {
			t.Errorf("once done they were taken %v times, and before %v", again, first)
		}
	}
	if starts := len(f.api.Calls()); starts != ids {
		t.Errorf("%d tasks started, want %d", starts, ids)
	}
}

func TestADelayedTaskNeverStartsEarly(t *testing.T) {
	simulateAPI(t, perSecond(100), worker.Policy{}, func(t *testing.T, f *apiFleet) {
		f.start()
		due := time.Now().Add(10900 * time.Millisecond)
		f.submit("delay", `{"tenant":"a"}`, `,"delay":"10.9s","at":null`)
		f.submit("at", `{"tenant":"a"}`, `,"at":"`+due.Format(time.RFC3339Nano)+`"`)
		f.submit("past", `{"tenant":"a"}`, `,"at":"2020-01-01T00:00:00+02:00"`)
		f.wantState("past", "1s", "done")
		if at := gjson.Get(f.wantState("at", "0s", "waiting").Body.String(), "expected_start").Time(); at.Before(due) || at.Sub(due) > time.Second {
			t.Errorf("the start is expected at %v, want %v", at, due)
		}
		for _, call := range f.started(3)[1:] {
			if late := call.At.Sub(due); late < 0 || late > 3*time.Second {
				t.Errorf("%s started %v after its time", call.ID, late)
			}
		}
	})
}

func TestTheAPIExpectsAStartFromThePlaceInLine(t *testing.T) {
	simulateAPI(t, every(1, 10*time.Second), worker.Policy{}, func(t *testing.T, f *apiFleet) {
		f.start()
		for i := range 4 {
			f.submit(fmt.Sprint(i), `{"tenant":"a"}`)
		}
		expected := gjson.Get(f.wantState("3", "2s", "waiting").Body.String(), "expected_start").Time()
		if started := f.started(4)[3].At; started.Sub(expected).Abs() > time.Second {
			t.Errorf("it started at %v, and was expected at %v", started, expected)
		}
	})
}

func TestACancelledTaskNeverRunsAndFreesThoseBehindIt(t *testing.T) {
	simulateAPI(t, every(1, 10*time.Second), worker.Policy{Ordered: jsonField("order")}, func(t *testing.T, f *apiFleet) {
		f.asynq.RetryDelayFunc = func(int, error, *asynq.Task) time.Duration { return time.Hour }
		f.handle = func(ctx context.Context, _ *asynq.Task) error {
			time.Sleep(time.Second)
			if id, _ := asynq.GetTaskID(ctx); id == "retrying" {
				return errors.New("not now")
			}
			return nil
		}
		const payload = `{"tenant":"a","order":1}`
		cancel := func(id string) {
			t.Helper()
			for range 2 {
				if reply := f.want(http.StatusOK, "DELETE", taskPath(id), ""); reply.field("state") != "cancelled" {
					t.Errorf("got %s", reply.Body)
				}
			}
		}
		f.submit("scheduled", payload, `,"delay":"5s"`)
		for _, id := range []string{"pending", "retrying", "parked", "in sequence", "last"} {
			f.submit(id, payload)
		}
		cancel("scheduled")
		cancel("pending")
		f.start()
		f.started(1)
		f.want(http.StatusConflict, "DELETE", taskPath("retrying"), "")
		f.wantState("retrying", "2s", "retrying")
		for _, id := range []string{"in sequence", "retrying", "parked"} {
			cancel(id)
		}
		f.wantState("last", "12s", "done")
		for _, id := range []string{"scheduled", "pending", "retrying", "parked", "in sequence"} {
			f.wantState(id, "1s", "cancelled")
			if reply := f.submit(id, payload); reply.field("state") != "cancelled" {
				t.Errorf("sent again: %s", reply.Body)
			}
		}
		time.Sleep(15 * time.Second)
		f.wantStarted("retrying", "last")
		if q := f.queue(); q.Size != q.Completed {
			t.Errorf("the queue is %+v", q)
		}
	})
}

func TestATaskWhoseCallMayHaveBeenMadeIsNotCancelled(t *testing.T) {
	simulateAPI(t, perSecond(1), worker.Policy{}, func(t *testing.T, f *apiFleet) {
		f.submit("cut short", `{"tenant":"a"}`)
		f.check(f.rdb.HSet(t.Context(), "asynq:{default}:t:cut short", "sluice_call", "@attempt").Err())
		f.want(http.StatusConflict, "DELETE", taskPath("cut short"), "")
		f.wantState("cut short", "0s", "waiting")
	})
}

func TestTheAPIRefusesWithAProblemThatNamesTheField(t *testing.T) {
	simulateAPI(t, perSecond(10), worker.Policy{Ordered: jsonField("order")}, func(t *testing.T, f *apiFleet) {
		const good = `{"tenant":"a","order":1}`
		with := func(more string) string { return `{"task":"call","payload":` + good + "," + more + "}" }
		for _, c := range []struct {
			request, body string
			status        int
			field, detail string
		}{
			{"POST /v1/tasks", submission("x", "calls", good), 422, "task", `["call" "other"]`},
			{"POST /v1/tasks", submission("x", "call", `{"order":1}`), 422, "payload", `"tenant"`},
			{"POST /v1/tasks", submission("x", "call", `{"tenant":"a"}`), 422, "payload", `"order"`},
			{"POST /v1/tasks", submission("x", "call", `{"tenant":"a","order":1,"cost":11}`), 422, "payload", "cost is 11"},
			{"POST /v1/tasks", `{"payload":{}}`, 400, "task", "missing"},
			{"POST /v1/tasks", `{"task":"other"}`, 400, "payload", "missing"},
			{"POST /v1/tasks", with(`"Delay":"1s"`), 400, "Delay", "not a field"},
			{"POST /v1/tasks", with(`"payload":1`), 400, "payload", "twice"},
			{"POST /v1/tasks", with(`"delay":10`), 400, "delay", "string"},
			{"POST /v1/tasks", with(`"delay":"soon"`), 400, "delay", "such as"},
			{"POST /v1/tasks", with(`"delay":"-1s"`), 400, "delay", "negative"},
			{"POST /v1/tasks", with(`"at":"2030-01-01 10:00"`), 400, "at", "RFC 3339"},
			{"POST /v1/tasks", with(`"at":"9999-12-31T23:59:59Z"`), 400, "at", "10 years"},
			{"POST /v1/tasks", with(`"delay":"0s","at":"2030-01-01T10:00:00Z"`), 400, "at", "not both"},
			{"POST /v1/tasks", with(`"id":""`), 400, "id", "blank"},
			{"POST /v1/tasks", with(`"id":"` + strings.Repeat("x", 257) + `"`), 400, "id", "256"},
			{"POST /v1/tasks", with(`"id":"a\nb"`), 400, "id", "control"},
			{"POST /v1/tasks", with(`"id":".."`), 400, "id", "URL"},
			{"POST /v1/tasks", with(`"id":"batch:a:1"`), 400, "id", "batches"},
			{"POST /v1/tasks", with("\"id\":\"\xff\""), 400, "", "UTF-8"},
			{"POST /v1/tasks", with(`"id":"a"`) + "{}", 400, "", "one JSON object"},
			{"POST /v1/tasks", `[]`, 400, "", "one JSON object"},
			{"POST /v1/tasks", with(`"id":"` + strings.Repeat("x", 1<<20) + `"`), 413, "", "1048576"},
			{"GET /v1/tasks/x?wait=30", "", 400, "wait", "30s"},
			{"GET /v1/tasks/x?wait=30s", "", 404, "", "no task"},
			{"DELETE /v1/tasks/x", "", 404, "", "no task"},
			{"GET /v1/task", "", 404, "", "/v1/tasks"},
			{"GET /v1/tasks", "", 405, "", "POST"},
			{"PUT /v1/tasks/x", "", 405, "", "GET, DELETE"},
		} {
			method, path, _ := strings.Cut(c.request, " ")
			reply := f.want(c.status, method, path, c.body)
			if reply.Header().Get("Content-Type") != "application/problem+json" || reply.field("field") != c.field || !strings.Contains(reply.field("detail"), c.detail) {
				t.Errorf("%s %.100s: got %s, want the field %q and %q", c.request, c.body, reply.Body, c.field, c.detail)
			}
		}
		for token, status := range map[string]int{"": http.StatusForbidden, "another": http.StatusUnauthorized} {
			if reply := askAPI(f.newAPI(f.workerRedis, token), "POST", "/v1/tasks", with(`"id":"x"`)); reply.Code != status || !strings.Contains(reply.field("detail"), "token") {
				t.Errorf("with the token %q: %d %s", token, reply.Code, reply.Body)
			}
		}
		if keys := f.rdb.Keys(t.Context(), "asynq:*").Val(); len(keys) > 0 {
			t.Errorf("Redis has %q", keys)
		}
	})
}

func TestABodyOverTheLimitGets413WhetherOrNotTheClientSendsItFirst(t *testing.T) {
	f := withAPI(newFleet(t, perSecond(1)), worker.Policy{})
	server := httptest.NewServer(f.tasks)
	defer server.Close()
	const size = 16 << 20
	body := strings.Repeat("x", size)
	for _, rest := range []string{
		fmt.Sprintf("Content-Length: %d\r\n\r\n", size),
		fmt.Sprintf("Content-Length: %d\r\n\r\n%s", size, body),
		fmt.Sprintf("Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n", size, body),
	} {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", server.Listener.Addr().String())
		f.check(err)
		defer conn.Close()
		_, err = io.WriteString(conn, "POST /v1/tasks HTTP/1.1\r\nHost: x\r\nX-Api-Key: "+apiToken+"\r\n"+rest)
		f.check(err)
		reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
		f.check(err)
		if problem, err := io.ReadAll(reply.Body); reply.StatusCode != http.StatusRequestEntityTooLarge || !json.Valid(problem) {
			t.Errorf("%.30q: got %d %s (%v)", rest, reply.StatusCode, problem, err)
		}
	}
}

// commandHook counts commands, and while it is frozen holds and then fails them.
type commandHook struct {
	count  atomic.Int64
	frozen atomic.Bool
}

func (h *commandHook) pass(commands int, next func() error) error {
	if h.count.Add(int64(commands)); h.frozen.Load() {
		time.Sleep(10 * time.Second)
		return io.ErrUnexpectedEOF
	}
	return next()
}

func (h *commandHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h *commandHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		return h.pass(1, func() error { return next(ctx, cmd) })
	}
}

func (h *commandHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		return h.pass(len(cmds), func() error { return next(ctx, cmds) })
	}
}

func TestAThousandLongPollsShareTheirLooksAndEndWithTheirTasks(t *testing.T) {
	simulateAPI(t, perSecond(1), worker.Policy{}, func(t *testing.T, f *apiFleet) {
		const polls = 1000
		var commands commandHook
		polled, ended := f.newAPI(f.hookedRedis(&commands), apiToken), make(chan apiReply, polls)
		for i := range polls {
			f.submit(fmt.Sprint(i), `{"tenant":"a"}`)
		}
		began := time.Now()
		for i := range polls {
			go func() { ended <- askAPI(polled, "GET", taskPath(fmt.Sprint(i))+"?wait=1h", "") }()
		}
		time.Sleep(time.Second)
		before := commands.count.Load()
		time.Sleep(10 * time.Second)
		if sent := commands.count.Load() - before; sent > 250 || len(ended) > 0 {
			t.Errorf("%d commands in 10s, and %d polls have ended", sent, len(ended))
		}
		for status, end := range map[int]func(){
			http.StatusOK:       func() { f.want(http.StatusOK, "DELETE", taskPath("1"), "") },
			http.StatusNotFound: func() { f.check(f.inspector.DeleteTask("default", "2")) },
		} {
			end()
			at := time.Now()
			if reply := <-ended; reply.Code != status || time.Since(at) > 200*time.Millisecond {
				t.Errorf("got %s after %v", reply.Body, time.Since(at))
			}
		}
		for range polls - 2 {
			if reply := <-ended; reply.field("state") != "waiting" || time.Since(began).Truncate(time.Second) != 55*time.Second {
				t.Fatalf("got %s after %v", reply.Body, time.Since(began))
			}
		}
	})
}

func TestALongPollEndsWhenItsServerShutsDown(t *testing.T) {
	f := withAPI(newFleet(t, perSecond(1)), worker.Policy{})
	var commands commandHook
	server := httptest.NewServer(http.StripPrefix("/jobs", f.newAPI(f.hookedRedis(&commands), apiToken)))
	defer server.Close()
	f.submit("x", `{"tenant":"a"}`)
	go func() {
		f.until("the poll has begun", func() bool { return commands.count.Load() > 0 })
		_ = server.Config.Shutdown(t.Context())
	}()
	ctx, cancel := context.WithTimeout(t.Context(), 45*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, "GET", server.URL+"/jobs/v1/tasks/x?wait=55s", nil)
	f.check(err)
	request.Header.Set("X-Api-Key", apiToken)
	reply, err := server.Client().Do(request)
	f.check(err)
	defer reply.Body.Close()
	if body, _ := io.ReadAll(reply.Body); gjson.GetBytes(body, "state").Str != "waiting" {
		t.Errorf("got %d %s", reply.StatusCode, body)
	}
}

func TestTheAPIAnswers503WhileRedisIsSilentAndFindsItsTasksAfterALoss(t *testing.T) {
	simulateAPI(t, perSecond(1), worker.Policy{}, func(t *testing.T, f *apiFleet) {
		var hook commandHook
		f.tasks = f.newAPI(f.hookedRedis(&hook), apiToken)
		f.submit("x", `{"tenant":"a"}`)
		hook.frozen.Store(true)
		for _, request := range [][3]string{
			{"POST", "/v1/tasks", `{"task":"call","payload":{"tenant":"a"}}`}, {"POST", "/v1/tasks", submission("y", "other", "1")},
			{"GET", taskPath("x") + "?wait=30s"}, {"DELETE", taskPath("x")},
		} {
			began := time.Now()
			reply := f.want(http.StatusServiceUnavailable, request[0], request[1], request[2])
			if time.Since(began) > 2*time.Second || reply.Header().Get("Retry-After") != "1" {
				t.Errorf("%q took %v, with the headers %v", request, time.Since(began), reply.Header())
			}
		}
		hook.frozen.Store(false)
		time.Sleep(time.Minute)
		f.check(f.rdb.FlushAll(t.Context()).Err())
		f.submit("z", `{"tenant":"a"}`)
		f.wantState("z", "0s", "waiting")
	})
}

func TestTheAPIWorksOnACluster(t *testing.T) {
	f := withAPI(newFleet(t, perSecond(1)), worker.Policy{})
	f.tasks = f.newAPI(redistest.RealCluster(t).Client(t), apiToken)
	f.submit("}{a}", `{"tenant":"a"}`)
	f.want(http.StatusConflict, "POST", "/v1/tasks", submission("}{a}", "other", "1"))
	f.wantState("}{a}", "200ms", "waiting")
	f.want(http.StatusOK, "DELETE", taskPath("}{a}"), "")
	f.wantState("}{a}", "1s", "cancelled")
}
