package observe

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/memnet"
	"github.com/sluice/sluice/internal/problem"
)

func TestTheAPIAndTheProxyAlwaysNeedTheToken(t *testing.T) {
	echo := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.URL.EscapedPath()) })
	for _, c := range []struct {
		token, header, value string
		want                 int
	}{
		{testToken, "Authorization", "Bearer " + testToken, http.StatusOK},
		{testToken, "X-Api-Key", testToken, http.StatusOK},
		{testToken, "X-Api-Key", "wrong", http.StatusUnauthorized},
		{testToken, "Authorization", basic("", testToken), http.StatusUnauthorized},
		{"", "X-Api-Key", "", http.StatusForbidden},
	} {
		for _, path := range []string{"/v1/tasks/a%2Fb", "/proxy/llm//a/../b"} {
			request, reply := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "http://localhost"+path, nil), httptest.NewRecorder()
			request.Header.Set(c.header, c.value)
			Site{Token: c.token, API: echo, Proxy: echo}.handler(true).ServeHTTP(reply, request)
			served, refused := reply.Body.String() == path, reply.Header().Get("Content-Type") == problem.ContentType
			if reply.Code != c.want || served != (c.want == http.StatusOK) || served == refused {
				t.Errorf("%+v at %s: %d %q", c, path, reply.Code, reply.Body)
			}
		}
	}
}

// post serves api in memory, and sends it a request that announces a body of 4 bytes.
func post(t *testing.T, api http.HandlerFunc, body string) (*Server, net.Conn) {
	listener := memnet.Listen()
	server := serveOn(listener, &net.TCPAddr{}, Site{Token: testToken, API: api})
	client, err := listener.Dial(t.Context(), "", "")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		client.Close()
		server.Close()
	})
	if _, err := listener.Dial(t.Context(), "", ""); err != nil { // one that never sends a request
		t.Fatal(err)
	}
	if _, err := io.WriteString(client, "POST /v1/x HTTP/1.1\r\nHost: x\r\nContent-Length: 4\r\nX-Api-Key: "+testToken+"\r\n\r\n"+body); err != nil {
		t.Fatal(err)
	}
	synctest.Wait()
	return server, client
}

func replyOn(client net.Conn) string {
	reply, err := http.ReadResponse(bufio.NewReader(client), nil)
	if err != nil {
		return ""
	}
	defer reply.Body.Close()
	body, _ := io.ReadAll(reply.Body)
	return string(body)
}

func echoEvery(gap time.Duration) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		for _, b := range body {
			select {
			case <-time.After(gap):
			case <-r.Context().Done():
				return
			}
			_, _ = w.Write([]byte{b})
			_ = http.NewResponseController(w).Flush()
		}
	}
}

func TestARequestMayWaitAndStreamForAnyTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, client := post(t, func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(time.Hour)
			echoEvery(time.Hour)(w, r)
		}, "ab")
		_, _ = io.WriteString(client, "cd")
		if got := replyOn(client); got != "abcd" {
			t.Errorf("the reply is %q", got)
		}
	})
}

func TestAClientThatStallsIsCutOff(t *testing.T) {
	for body, want := range map[string]time.Duration{"ab": readTimeout, "abcd": writeTimeout} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			ctx, ended := context.WithCancel(t.Context())
			post(t, func(w http.ResponseWriter, r *http.Request) {
				defer ended()
				if _, err := io.ReadAll(r.Body); err == nil {
					_, _ = io.WriteString(w, strings.Repeat("x", 1<<20))
				}
			}, body)
			if <-ctx.Done(); time.Since(start) != want {
				t.Errorf("with the body %q it took %v, want %v", body, time.Since(start), want)
			}
		})
	}
}

func TestAShutdownWaitsOnlyForRequestsAndOnlyForItsGrace(t *testing.T) {
	for grace, want := range map[time.Duration]string{time.Minute: "abcd", 1250 * time.Millisecond: "ab"} {
		synctest.Test(t, func(t *testing.T) {
			server, client := post(t, echoEvery(500*time.Millisecond), "abcd")
			start, reply := time.Now(), make(chan string)
			go func() { reply <- replyOn(client) }()
			server.Shutdown(grace)
			if got := <-reply; got != want || time.Since(start) > min(grace, 3*time.Second) {
				t.Errorf("with a grace of %v: %q after %v, want %q", grace, got, time.Since(start), want)
			}
		})
	}
}
