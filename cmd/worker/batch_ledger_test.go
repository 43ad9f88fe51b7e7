package main

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"
)

// A ledger is an API that charges for each call as it arrives, and then answers it well or badly.
type ledger struct {
	mu      sync.Mutex
	random  *rand.Rand
	calls   int
	charges map[string]int  // by prompt
	spoilt  map[string]bool // the prompts whose reply was dropped or cut
	alarmAt int
	alarm   chan struct{} // closed at that call
}

func replyTo(prompt string) string {
	return fmt.Sprintf(`{"choices":[{"message":{"content":"re: %s"},"finish_reason":"stop"}],"usage":{"total_tokens":9}}`, prompt)
}

func (l *ledger) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var request struct{ Messages []struct{ Content string } }
	if json.NewDecoder(r.Body).Decode(&request) != nil {
		return // the caller was killed as it sent this
	}
	prompt := request.Messages[len(request.Messages)-1].Content
	l.mu.Lock()
	fate, delay := l.random.IntN(20), time.Duration(l.random.IntN(30))*time.Millisecond
	l.charges[prompt]++
	l.spoilt[prompt] = fate < 3
	if l.calls++; l.calls == l.alarmAt {
		close(l.alarm)
	}
	l.mu.Unlock()

	time.Sleep(delay)
	reply := replyTo(prompt)
	w.Header().Set("Content-Type", "application/json")
	switch fate {
	case 0:
		panic(http.ErrAbortHandler)
	case 1:
		fmt.Fprint(w, reply[:len(reply)/2])
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler)
	case 2:
		w.WriteHeader(http.StatusGatewayTimeout)
	default:
		fmt.Fprint(w, reply)
	}
}

// after gives a channel that closes once n more calls have come.
func (l *ledger) after(n int) <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.alarmAt, l.alarm = l.calls+n, make(chan struct{})
	return l.alarm
}

func TestNoLineIsChargedTwiceThroughKillsAndBadReplies(t *testing.T) {
	inEachStore(t, func(t *testing.T, store string) {
		for seed := range uint64(2) {
			t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { runAgainstLedger(t, store, seed) })
		}
	})
}

func runAgainstLedger(t *testing.T, store string, seed uint64) {
	const lines, slots, kills = 200, 4, 6
	readme := checkoutFile(t, "README.md")
	config := regexp.MustCompile("(?s)# llm.yaml\n(.*?)```").FindStringSubmatch(readme)[1]
	command := regexp.MustCompile(`(?m)^worker (batch --config llm.yaml[^#\n]*--output replies.jsonl[^#\n]*)`).FindStringSubmatch(readme)[1]
	// An unknown call is never settled, so at the README's rate the test would wait a minute for tokens.
	config = strings.NewReplacer("https://api.openai.com", "${API}", "200000/min", "2000000/min").Replace(config)
	config = fmt.Sprintf("%sconcurrency: %d\n%s", store, slots, config)
	api := &ledger{random: rand.New(rand.NewPCG(seed, 1)), charges: map[string]int{}, spoilt: map[string]bool{}}
	s := newSite(t, config, api)
	s.env = append(s.env, "OPENAI_API_KEY=sk-for-the-test")
	s.write("llm.yaml", config)
	input := "id,prompt\n"
	for i := range lines {
		input += fmt.Sprintf("%d,question %d\n", i, i)
	}
	s.write("prompts.csv", input)

	random := rand.New(rand.NewPCG(seed, 2))
	for range kills {
		// A kill comes at some point of the start, or else among the calls.
		reached, timeout := api.after(1+random.IntN(15)), patience
		if random.IntN(3) == 0 {
			timeout = time.Duration(random.IntN(300)) * time.Millisecond
		}
		p := s.start(command)
		select {
		case <-reached:
			time.Sleep(time.Duration(random.IntN(20)) * time.Millisecond)
		case <-time.After(timeout):
		}
		p.kill()
		s.expireLeases()
	}
	for range 3 { // --max-failures may stop the first, and the last must add nothing
		s.start(command).exits(1, "unknown")
	}

	api.mu.Lock()
	defer api.mu.Unlock()
	rows, lostToKills := 0, 0
	for text := range strings.Lines(s.read("replies.jsonl")) {
		row := decode[struct {
			Outcome string
			Reply   json.RawMessage
		}](t, text)
		prompt := fmt.Sprint("question ", rows)
		rows++
		switch charges := api.charges[prompt]; {
		case charges > 1:
			t.Errorf("%s was charged %d times", prompt, charges)
		case row.Outcome == "done" && charges == 1 && !api.spoilt[prompt] && string(row.Reply) == replyTo(prompt):
		case row.Outcome == "unknown" && api.spoilt[prompt]:
		case row.Outcome == "unknown":
			lostToKills++
		default:
			t.Errorf("%s has %d charges, a spoilt reply: %v, and the row %s", prompt, charges, api.spoilt[prompt], text)
		}
	}
	if rows != lines || lostToKills == 0 || lostToKills > kills*slots {
		t.Errorf("%d rows for %d lines, and %d kills with %d slots left %d unknown", rows, lines, kills, slots, lostToKills)
	}
}
