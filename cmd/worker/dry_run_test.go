package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
)

func TestTheReadmesPathFromACSVToLLMReplies(t *testing.T) {
	readme, err := os.ReadFile("../../README.md")
	if err != nil {
		t.Fatal(err)
	}
	config := regexp.MustCompile("(?s)# llm.yaml\n(.*?)```").FindStringSubmatch(string(readme))[1]
	commands := regexp.MustCompile(`(?m)^worker (batch --config llm.yaml[^#\n]*)`).FindAllStringSubmatch(string(readme), -1)
	var calls atomic.Int64
	s := newSite(t, "", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		calls.Add(1)
		var request struct{ Messages []struct{ Content string } }
		if json.NewDecoder(r.Body).Decode(&request) != nil || r.Header.Get("Authorization") != "Bearer sk-not-to-be-shown" {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		_ = json.NewEncoder(w).Encode(map[string]string{"answer": "re: " + request.Messages[0].Content})
	}))
	s.env = append(s.env, "OPENAI_API_KEY=sk-not-to-be-shown")
	s.write("llm.yaml", strings.Replace(config, "https://api.openai.com", "${API}", 1))
	s.write("prompts.csv", "\ufeffid,prompt\r\n007,\"Say \"\"hi\"\", twice\"\r\n008,Why?\r\n")

	if shown := s.start(commands[0][1]).exits(0, `Say \"hi\", twice`, "Lines: 2 of 2", "Cost: 2 at limit requests"); strings.Contains(shown, "sk-not") || calls.Load() != 0 {
		t.Errorf("the dry run made %d calls and printed %s", calls.Load(), shown)
	}
	s.start(commands[1][1]).exits(0, "2 done")
	want := `{"line":2,"input":{"id":"007"},"outcome":"done","reply":{"answer":"re: Say \"hi\", twice"}}
{"line":3,"input":{"id":"008"},"outcome":"done","reply":{"answer":"re: Why?"}}
`
	if got := s.read("replies.jsonl"); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestADryRunNamesTheKeyThatBindsAndCountsWhatIsSpent(t *testing.T) {
	var calls atomic.Int64
	s := newSite(t, `
limits: {own: {rate: 10/1h}, shared: {rate: 100/1h}}
tasks: {call: {url: "${API}", limits: [{name: own, key: tenant}, {name: shared, cost: 2}]}}`,
		http.HandlerFunc(func(http.ResponseWriter, *http.Request) { calls.Add(1) }))
	var lines strings.Builder
	for i := range 35 {
		fmt.Fprintf(&lines, "{\"tenant\":%q}\n", map[bool]string{true: "large", false: "small"}[i < 30])
	}
	s.write("in.jsonl", lines.String())
	s.start("batch -t call --dry-run in.jsonl").exits(0, "Lines: 35 of 35", "Cost: 70 at limit shared", `Binds: limit own, key "large", with a cost of 30`, "Time: about 2h0m0s")
	s.start("batch -t call --dry-run --first 10 in.jsonl").exits(0, "Lines: 10 of 35", "all the lines fit at once")
	s.start("batch -t call --first 10 -o out.jsonl in.jsonl").exits(0, "10 done")
	if shown := s.start("batch -t call --dry-run -o out.jsonl in.jsonl").exits(0, "Lines: 25 of 35"); !regexp.MustCompile(`about (2h0m|1h59m)`).MatchString(shown) {
		t.Errorf("with the first hour's room spent it printed %s", shown)
	}
	if calls.Load() != 10 || strings.Count(s.read("out.jsonl"), "\n") != 10 {
		t.Errorf("%d calls, and the output %s", calls.Load(), s.read("out.jsonl"))
	}
}

func TestADryRunCountsTheTokensOfTheTemplate(t *testing.T) {
	s := newSite(t, fmt.Sprintf(`
limits: {tokens: {rate: 100000/min, unit: tokens}}
tasks: {call: {url: "${API}", body: {system: %q, user: "{{id}}"}, limits: {name: tokens, cost: {tokens: [id]}}}}`, strings.Repeat("Be brief. ", 800)), nil)
	shown := s.pipe(`{"id":"a"}`, "batch -t call --dry-run -").exits(0)
	if cost := decode[int](t, regexp.MustCompile(`Cost: (\d+)`).FindStringSubmatch(shown)[1]); cost < 1600 {
		t.Errorf("a prompt of 1,600 words costs %d", cost)
	}
}
