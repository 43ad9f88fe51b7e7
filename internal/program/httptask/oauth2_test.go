package httptask

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"
)

// provider is a token endpoint that rotates refresh tokens, and an API that takes only the latest access token.
type provider struct {
	sync.Mutex
	asked, issued, calls int
	valid                string
	down, refusesAll     bool
}

func (p *provider) with(change func()) {
	p.Lock()
	defer p.Unlock()
	change()
}

func (p *provider) serveToken(w http.ResponseWriter, r *http.Request) {
	p.Lock()
	defer p.Unlock()
	p.asked++
	w.Header().Set("Content-Type", "application/json")
	if p.down || r.FormValue("grant_type") == "refresh_token" && r.FormValue("refresh_token") != fmt.Sprint("refresh-", p.issued) {
		w.WriteHeader(http.StatusBadRequest)
		fmt.Fprintf(w, `{"error":"invalid_client %s"}`, r.FormValue("client_secret"))
		return
	}
	p.issued++
	p.valid = fmt.Sprint("access-", p.issued)
	fmt.Fprintf(w, `{"access_token":%q,"refresh_token":"refresh-%d","expires_in":3600}`, p.valid, p.issued)
}

func (p *provider) serveAPI(w http.ResponseWriter, r *http.Request) {
	p.Lock()
	defer p.Unlock()
	p.calls++
	if got := r.Header.Get("Authorization"); p.refusesAll || got != "Bearer "+p.valid {
		http.Error(w, "bad "+got, http.StatusUnauthorized)
	}
}

func (p *provider) expect(t *testing.T, issued, calls int) {
	t.Helper()
	p.with(func() {
		if p.issued != issued || p.calls != calls {
			t.Errorf("%d tokens and %d calls, want %d and %d", p.issued, p.calls, issued, calls)
		}
	})
}

func newOAuth2Task(t *testing.T) (*Task, *provider) {
	p := &provider{}
	task := newTask(t, serve(t, p.serveAPI))
	task.OAuth2 = &OAuth2{TokenURL: serve(t, p.serveToken), ClientID: LiveText{{Text: "me"}}, ClientSecret: LiveText{{Text: "s3cret"}}}
	return task, p
}

func writeSecret(t *testing.T, path, content string) *SecretFile {
	err := os.WriteFile(path, []byte(content), 0o600)
	file, openErr := OpenSecretFile(path, "${file:secret}")
	if err := errors.Join(err, openErr); err != nil {
		t.Error(err)
	}
	return file
}

func TestAllSlotsShareOneRefreshAndARotatedRefreshTokenIsSaved(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	task, p := newOAuth2Task(t)
	file := writeSecret(t, filepath.Join(t.TempDir(), "secret"), "refresh-0")
	task.OAuth2.RefreshToken = LiveText{{File: file}}
	handler := NewHandler(nil, 20, slog.New(slog.DiscardHandler))
	defer handler.Close()
	for round, before := range []func(){
		func() {},
		func() { p.with(func() { p.valid = "revoked" }) },
		func() { task.OAuth2.current.renewAt = time.Now() },
	} {
		before()
		var slots sync.WaitGroup
		for id := range 20 {
			slots.Go(func() {
				if _, err := handler.call(t.Context(), task, fmt.Sprint(id), nil); err != nil {
					t.Error(err)
				}
			})
		}
		slots.Wait()
		if saved, _ := os.ReadFile(file.path); string(saved) != fmt.Sprintln("refresh-"+fmt.Sprint(round+1)) {
			t.Errorf("round %d: the file holds %q", round, saved)
		}
	}
}

func TestARotatedRefreshTokenFromAVariableOutlivesTheProcess(t *testing.T) {
	state := t.TempDir()
	t.Setenv("XDG_STATE_HOME", state)
	task, p := newOAuth2Task(t)
	start := func(variable string) {
		t.Helper()
		task.OAuth2 = &OAuth2{TokenURL: task.OAuth2.TokenURL, ClientID: task.OAuth2.ClientID, RefreshToken: LiveText{{Text: variable}}}
		if _, err := call(t, task, "{}"); err != nil {
			t.Fatal(err)
		}
	}
	for range 3 {
		start("refresh-0")
	}
	kept, _ := filepath.Glob(filepath.Join(state, "sluice", "*"))
	if len(kept) != 1 {
		t.Fatalf("the state folder holds %q", kept)
	}
	if info, err := os.Stat(kept[0]); err != nil || runtime.GOOS != "windows" && info.Mode().Perm() != 0o600 {
		t.Errorf("the token is kept as %v (%v)", info, err)
	}
	p.with(func() { p.issued = 10 }) // the user has signed in again
	start("refresh-10")
	p.expect(t, 11, 4)
}

func TestARotatedRefreshTokenThatCannotBeSavedIsStillUsed(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", writeSecret(t, filepath.Join(t.TempDir(), "not a folder"), "x").path)
	task, p := newOAuth2Task(t)
	task.OAuth2.RefreshToken = LiveText{{Text: "refresh-0"}}
	for range 3 {
		if _, err := call(t, task, "{}"); err != nil {
			t.Fatal(err)
		}
		task.OAuth2.currentToken().renewAt = time.Now()
	}
	p.expect(t, 3, 3)
}

func TestADeadRefreshTokenIsSentOnceAndNamedAsTheCause(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	for wantsHeader, wantAsked := range map[bool]int32{true: 1, false: 2} {
		task, _ := newOAuth2Task(t)
		var asked atomic.Int32
		task.OAuth2.RefreshToken = LiveText{{Text: "revoked"}}
		task.OAuth2.TokenURL = serve(t, func(w http.ResponseWriter, r *http.Request) {
			asked.Add(1)
			code := "invalid_client"
			if _, _, inHeader := r.BasicAuth(); inHeader == wantsHeader {
				code = "invalid_grant"
			}
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(http.StatusBadRequest)
			fmt.Fprintf(w, `{"error":%q}`, code)
		})
		if _, err := call(t, task, "{}"); !strings.Contains(fmt.Sprint(err), "invalid_grant") || asked.Load() != wantAsked {
			t.Errorf("got %v after %d requests, want %d", err, asked.Load(), wantAsked)
		}
	}
}

func TestAnAPIThatRefusesEveryTokenFailsTasksAfterOneRefresh(t *testing.T) {
	task, p := newOAuth2Task(t)
	p.refusesAll = true
	for range 5 {
		if _, err := call(t, task, "{}"); !errors.Is(err, asynq.SkipRetry) || err.Error() != "HTTP 401 Unauthorized: bad Bearer [redacted]" {
			t.Errorf("got %v", err)
		}
	}
	p.expect(t, 2, 6)
}

func TestA401CostsNoRetryAndTheNextCallIsCounted(t *testing.T) {
	t.Parallel()
	task, p := newOAuth2Task(t)
	task.Limits = []Limit{{Name: "api"}}
	task.OAuth2.current = &accessToken{value: "revoked"}
	r := startWorker(t, task)
	id := r.enqueue(0)
	r.await("the task to be done", func() bool {
		info, err := r.inspector.GetTaskInfo("default", id)
		return err == nil && info.State == asynq.TaskStateCompleted
	})
	p.expect(t, 1, 2)
	if runs := len(r.returned); runs != 2 {
		t.Errorf("the two calls were made in %d admissions", runs)
	}
}

func TestBacklogIsHeldWhileTheTokenEndpointRefuses(t *testing.T) {
	t.Parallel()
	task, p := newOAuth2Task(t)
	task.Limits, p.down = []Limit{{Name: "api"}}, true
	r := startWorker(t, task)
	const tasks = 30
	for range tasks {
		r.enqueue(0)
	}
	if state := fmt.Sprintf("%+v", *r.awaitOpenBreaker()); !strings.Contains(state, "invalid_client [redacted]") {
		t.Errorf("the API's state is %s", state)
	}
	p.with(func() {
		if p.down = false; p.asked > 8 {
			t.Errorf("the token endpoint was asked %d times", p.asked)
		}
	})
	r.await("every task to be done", func() bool {
		queue, err := r.inspector.GetQueueInfo("default")
		return err == nil && queue.Completed == tasks
	})
	p.expect(t, 1, tasks)
}

func TestCallThatRacesARotatedHeaderIsSentAgainAndShowsNeitherKey(t *testing.T) {
	path := filepath.Join(t.TempDir(), "secret")
	task := newTask(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
		if key := r.Header.Get("X-Key"); key == "old/key" {
			writeSecret(t, path, "new/key")
			w.WriteHeader(http.StatusUnauthorized)
		} else {
			http.Error(w, key+` replaced old\/key`, http.StatusForbidden)
		}
	}))
	task.Headers = map[string]string{"X-Key": "old/key"}
	task.LiveHeaders = map[string]LiveText{"X-Key": {{File: writeSecret(t, path, "old/key")}}}
	if _, err := call(t, task, "{}"); fmt.Sprint(err) != "HTTP 403 Forbidden: ${file:secret} replaced ${file:secret}" {
		t.Errorf("got %v", err)
	}
}

func TestCallsThatWaitedForATokenDoNotLeaveTogether(t *testing.T) {
	t.Parallel()
	const perSecond = 3
	arrivals := make(chan time.Time, 2*perSecond)
	task, p := newOAuth2Task(t)
	task.URL = newTask(t, serve(t, func(http.ResponseWriter, *http.Request) { arrivals <- time.Now() })).URL
	task.Limits = []Limit{{Name: "api"}}
	var firstToken atomic.Pointer[time.Time]
	task.OAuth2.TokenURL = serve(t, func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(1500 * time.Millisecond) // long enough for the limit to admit a second round
		firstToken.CompareAndSwap(nil, new(time.Now()))
		p.serveToken(w, r)
	})
	r := startSizedWorker(t, task, cap(arrivals), perSecond)
	for range cap(arrivals) {
		r.enqueue(0)
	}
	r.await("every call", func() bool { return len(arrivals) == cap(arrivals) })
	for range perSecond {
		<-arrivals
	}
	// A stall can delay the first call more than the rest, but no call leaves before the token.
	if gap := (<-arrivals).Sub(*firstToken.Load()); gap < time.Second/2 {
		t.Errorf("%d calls arrived within %v of the token", perSecond+1, gap)
	}
}

func TestATaskThatIsRefusedWithGoodTokensFailsInTheEnd(t *testing.T) {
	task, p := newOAuth2Task(t)
	task.URL = newTask(t, serve(t, func(w http.ResponseWriter, _ *http.Request) {
		p.with(func() { p.calls++ })
		task.OAuth2.accept(task.OAuth2.currentToken()) // as another task's success would
		w.WriteHeader(http.StatusUnauthorized)
	})).URL
	if _, err := call(t, task, "{}"); !errors.Is(err, asynq.SkipRetry) {
		t.Errorf("got %v", err)
	}
	p.expect(t, mostUnauthorized, mostUnauthorized)
}

func (o *OAuth2) currentToken() *accessToken {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.current
}
