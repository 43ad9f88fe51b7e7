package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
)

// serveTasks starts a worker whose token is listenToken, and gives its address.
func (s *site) serveTasks() (*process, string) {
	s.Helper()
	s.env = append(s.env, "SLUICE_TOKEN="+listenToken)
	p := s.start("run --listen 127.0.0.1:0")
	s.awaitLog(p, "working", 1)
	return p, s.find(`(http://127\.0\.0\.1:\d+)`, p.stderr.String())
}

func (s *site) wantFromAPI(method, url, body string, status int, text string) {
	s.Helper()
	if gotStatus, got := s.askAPI(method, url, body); gotStatus != status || !strings.Contains(got, text) {
		s.Errorf("%s %s %s: %d %s, want %d and %s", method, url, body, gotStatus, got, status, text)
	}
}

func (s *site) askAPI(method, url, body string) (status int, text string) {
	s.Helper()
	s.await("an answer that Redis gives in time", func() bool {
		request, err := http.NewRequestWithContext(s.Context(), method, url, strings.NewReader(body))
		if err != nil {
			s.Fatal(err)
		}
		request.Header.Set("Authorization", "Bearer "+listenToken)
		reply, err := http.DefaultClient.Do(request)
		if err != nil {
			s.Fatal(err)
		}
		defer reply.Body.Close()
		got, _ := io.ReadAll(reply.Body)
		status, text = reply.StatusCode, string(got)
		return status != http.StatusServiceUnavailable
	})
	return status, text
}

func TestTheManualsCurlCommandsPrintWhatItShows(t *testing.T) {
	if _, err := exec.LookPath("curl"); err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	page, err := os.ReadFile("../../docs/http.md")
	if err != nil {
		t.Fatal(err)
	}
	manual := strings.ReplaceAll(string(page), "\r\n", "\n")
	config := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindStringSubmatch(manual)[1]
	s := newSite(t, strings.NewReplacer("redis://localhost:6379", "${REDIS}", "SHOP_API", "API").Replace(config), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var body struct{ Order int }
		_ = json.NewDecoder(r.Body).Decode(&body)
		fmt.Fprintf(w, `{"synced": %d}`, body.Order)
	}))
	_, address := s.serveTasks()
	section := s.find(`(?s)\n## curl\n(.*?)\n## `, manual)
	commands := regexp.MustCompile(`(?m)^(curl (?:.*\\\n)*.*)\n# (.*)$`).FindAllStringSubmatch(section, -1)
	if len(commands) == 0 || len(commands) != strings.Count(section, "\ncurl ") {
		t.Fatalf("found %d commands with their output in %s", len(commands), section)
	}
	for _, command := range commands {
		curl := exec.CommandContext(t.Context(), "sh", "-c", strings.ReplaceAll(command[1], "http://127.0.0.1:8080", address))
		curl.Env = append(s.env, "PATH="+os.Getenv("PATH"))
		if got, err := curl.CombinedOutput(); err != nil || string(got) != command[2]+"\n" {
			t.Errorf("%s\nprinted %s (%v)\nwant    %s", command[1], got, err, command[2])
		}
	}
}

func TestTheTasksAPIGoesByTheConfigInForce(t *testing.T) {
	const head = "redis: ${REDIS}\ntoken: ${SLUICE_TOKEN}\nlimits: {api: {rate: 10/s}}\n"
	s := newSite(t, head+"tasks: {old: {url: '${API}/{{page}}', limits: {name: api, cost: size}}}", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(w, r.Body)
	}))
	p, address := s.serveTasks()
	tasks := address + "/v1/tasks"
	s.wantFromAPI("POST", tasks, `{"task":"old","payload":{"size":1}}`, 422, `field \"page\" is missing`)
	s.wantFromAPI("POST", tasks, `{"task":"old","payload":{"size":11,"page":1}}`, 422, `field \"size\"`)
	s.wantFromAPI("POST", tasks, `{"task":"new","payload":1}`, 422, `"field":"task"`)

	s.reload(p, head+"tasks: {new: {url: '${API}', limits: api}}")
	const payload = `{ "b":18446744073709551617,  "a":1.0 }`
	s.wantFromAPI("POST", tasks, `{"task":"old","payload":{"size":1,"page":1}}`, 422, `"field":"task"`)
	s.wantFromAPI("POST", tasks, `{"task":"new","id":"a//b","payload":`+payload+`}`, 202, `"id":"a//b"`)
	s.wantFromAPI("GET", tasks+"/a//b?wait=55s", "", 200, `"state":"done","reply":`+payload)
	p.signal(syscall.SIGTERM).exits(0)
}
