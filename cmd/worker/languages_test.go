package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
)

const everyPart = shared + `
token: ${SLUICE_TOKEN}
limits: {all: {rate: 130/h}}
tasks:
  sync:
    url: http://{{lookup.host}}/orders
    lookup: {file: shops.csv, by: shop}
    headers: {X-Token: "{{lookup.token}}"}
    limits: all
    notify: report
  report: {url: "${API}/report", limits: []}
proxy:
  api: {url: "${API}", limits: {name: all, urgent: true}}
`

func TestTasksByHTTPAndProxiedCallsShareOneLimitThroughAKill(t *testing.T) {
	const shops, orders, cut, allowed = 50, 100, 5, 130
	var mu sync.Mutex
	calls, reports, proxied := map[int]int{}, map[string][]string{}, 0
	count := func(of func() int) int {
		mu.Lock()
		defer mu.Unlock()
		return of()
	}
	s := newSite(t, everyPart, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var report struct{ ID, State string }
		_ = json.NewDecoder(r.Body).Decode(&report) // a proxied call has no body
		mu.Lock()
		defer mu.Unlock()
		if r.URL.Path == "/report" {
			reports[report.ID] = append(reports[report.ID], report.State)
		} else {
			proxied++
		}
	}))
	rows := "shop,host,token\n"
	for shop := range shops {
		token := fmt.Sprint("token-of-", shop)
		host := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			var payload struct{ Shop, Order int }
			body, _ := io.ReadAll(r.Body)
			if err := json.Unmarshal(body, &payload); err != nil || payload.Shop != shop || r.Header.Get("X-Token") != token {
				t.Errorf("shop %d got %s with %q", shop, body, r.Header.Get("X-Token"))
			}
			if count(func() int { calls[payload.Order]++; return payload.Order }) < cut {
				<-r.Context().Done()
			}
			fmt.Fprintf(w, `{"synced":%d}`, payload.Order)
		}))
		t.Cleanup(host.Close)
		rows += fmt.Sprintf("%d,%s,%s\n", shop, host.Listener.Addr(), token)
	}
	s.write("shops.csv", rows)
	submit := func(address string, orders int) {
		for order := range orders {
			body := fmt.Sprintf(`{"task":"sync","id":"%d","payload":{"shop":%d,"order":%[1]d}}`, order, order%shops)
			s.wantFromAPI("POST", address+"/v1/tasks", body, http.StatusAccepted, `"task":"sync"`)
		}
	}

	doomed, address := s.serveTasks()
	submit(address, cut)
	s.await("the calls that will be cut", func() bool { return count(func() int { return len(calls) }) == cut })
	doomed.kill()
	s.expireLeases()
	_, address = s.serveTasks()
	submit(address, orders) // the first ones again, as a script would that had lost its worker
	s.await("every callback", func() bool { return count(func() int { return len(reports) }) == orders })
	for order := range orders {
		state, rest := "done", fmt.Sprintf(`"reply":{"synced":%d}`, order)
		if order < cut {
			state, rest = "unknown", `"error"`
		}
		s.wantFromAPI("GET", fmt.Sprint(address, "/v1/tasks/", order), "", http.StatusOK, `"state":"`+state+`",`+rest)
		mu.Lock()
		if reported := strings.Join(reports[fmt.Sprint(order)], " "); calls[order] != 1 || reported != state {
			t.Errorf("order %d was called %d times, and reported as %q", order, calls[order], reported)
		}
		mu.Unlock()
	}

	for range allowed - orders + 1 {
		s.askAPI("GET", address+"/proxy/api/a", "")
	}
	// The killed worker took its prefetched tokens with it.
	if got, left := count(func() int { return proxied }), allowed-orders; got < left/2 || got > left {
		t.Errorf("the API got %d calls through the proxy, and the tasks had left %d", got, left)
	}
	s.wantFromAPI("GET", address+"/proxy/api/a", "", http.StatusTooManyRequests, `limit \"all\"`)
}
