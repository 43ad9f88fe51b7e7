package httptask

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/rules"
	"github.com/sluice/sluice/internal/table"
)

// lookUp has a task take its rows from a file that is followed. It gives a function that edits the file, and waits until that shows.
func lookUp(t *testing.T, task *Task, rows string) (edit func(rows string)) {
	path := filepath.Join(t.TempDir(), "shops.csv")
	write := func(rows string) {
		if err := os.WriteFile(path, []byte("shop,secret\n"+rows), 0o600); err != nil {
			t.Error(err)
		}
	}
	write(rows)
	file, err := table.Open(path)
	if task.Lookup = (&Lookup{By: "shop"}); err == nil {
		err = task.UseFile(file)
	}
	if err != nil {
		t.Fatal(err)
	}
	go file.Watch(t.Context(), slog.New(slog.DiscardHandler))
	return func(rows string) {
		write(rows)
		for file.Len() != strings.Count(rows, "\n") && t.Context().Err() == nil {
			time.Sleep(10 * time.Millisecond)
		}
	}
}

func callFor(t *testing.T, task *Task, payload string) (string, error) {
	h := NewHandler(nil, 1, slog.New(slog.DiscardHandler))
	defer h.Close()
	reply, err := h.call(t.Context(), task, "id", []byte(payload))
	return string(reply), err
}

func TestEachTenantsCallIsSignedWithItsOwnSecret(t *testing.T) {
	keys := map[string]string{"a": strings.Repeat("a", 24), "b": strings.Repeat("b", 24)}
	encode := base64.StdEncoding.EncodeToString
	task := newTask(t, serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		shop := r.URL.Path[1:]
		mac := hmac.New(sha256.New, []byte(keys[shop]))
		fmt.Fprintf(mac, `id.%s.{"shop":%q}`, r.Header.Get(webhookTimestampHeader), shop)
		fmt.Fprint(w, r.Header.Get(webhookSignatureHeader) == "v1,"+encode(mac.Sum(nil)), " ", encode([]byte(keys[shop])))
	}))+"/{{shop}}")
	task.Sign = LiveText{{Text: "{{lookup.secret}}"}}
	lookUp(t, task, fmt.Sprintf("a,whsec_%s\nb,whsec_%s\n", encode([]byte(keys["a"])), encode([]byte(keys["b"]))))
	for shop := range keys {
		if reply, err := callFor(t, task, fmt.Sprintf(`{"shop":%q}`, shop)); reply != "true [lookup.secret]" {
			t.Errorf("%s: the reply is %q (%v)", shop, reply, err)
		}
	}
}

func TestA401ForATokenThatWasJustReplacedIsNoFailure(t *testing.T) {
	t.Parallel()
	edits := make(chan func(string), 1)
	task := newTask(t, serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Token") == "old" {
			(<-edits)("a,new\nb,new\n")
			w.WriteHeader(http.StatusUnauthorized)
		}
		fmt.Fprint(w, r.Header.Get("X-Token"))
	})))
	task.Headers = map[string]string{"X-Token": "{{lookup.secret}}"}
	edits <- lookUp(t, task, "a,old\n")
	if reply, err := callFor(t, task, `{"shop":"a"}`); reply != "new" {
		t.Errorf("the reply is %q (%v)", reply, err)
	}
}

func TestATaskWhoseRowWentAfterItsAdmissionWaitsUnsent(t *testing.T) {
	l := newCallBook(t)
	l.task.Headers = map[string]string{"X-Token": "{{lookup.secret}}"}
	edit := lookUp(t, l.task, "")
	l.payload = `{"shop":"a"}`
	id := l.enqueue(0)
	l.startProgram(func(settings map[string]rules.Settings) { settings["call"] = rules.Settings{Once: true} })
	l.await("the task to wait", func() bool {
		info, err := l.inspector.GetTaskInfo("default", id)
		l.check(err)
		return info.State == asynq.TaskStateScheduled
	})
	l.answers <- reply(200, "{}")
	edit("a,token\n")
	l.ends(id, "done", 1)
}
