package observe

import (
	"context"
	"encoding/base64"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

const (
	testToken   = "0123456789abcdef:é"
	privateText = "tenant acme"
)

func ask(t *testing.T, token string, onLoopback bool, host, path, authorization string) *httptest.ResponseRecorder {
	says := func(text string) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, text) })
	}
	site := Site{Token: token, Dashboard: says(privateText), Metrics: says("up 1"), Ready: func(context.Context) error { return nil }}
	request, reply := httptest.NewRequestWithContext(t.Context(), http.MethodGet, path, nil), httptest.NewRecorder()
	request.Host = host
	request.Header.Set("Authorization", authorization)
	site.handler(onLoopback).ServeHTTP(reply, request)
	body := reply.Body.String()
	if strings.Contains(body, testToken) || reply.Code != http.StatusOK && strings.Contains(body, privateText) {
		t.Errorf("the reply %d to %s gives away %q", reply.Code, path, body)
	}
	return reply
}

func basic(user, password string) string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password))
}

func TestOnlyTheTokenOpensASiteThatHasOne(t *testing.T) {
	for authorization, want := range map[string]int{
		"Bearer " + testToken:       http.StatusOK,
		"bearer  " + testToken:      http.StatusOK,
		basic("", testToken):        http.StatusOK,
		basic("anyone", testToken):  http.StatusOK,
		"":                          http.StatusUnauthorized,
		"Bearer ":                   http.StatusUnauthorized,
		testToken:                   http.StatusUnauthorized,
		"Bearer " + testToken[:16]:  http.StatusUnauthorized,
		"Bearer " + testToken + "0": http.StatusUnauthorized,
		basic("anyone", ""):         http.StatusUnauthorized,
	} {
		for _, onLoopback := range []bool{true, false} {
			if got := ask(t, testToken, onLoopback, "sluice.example", "/?data", authorization).Code; got != want {
				t.Errorf("%q, on loopback %v: %d, want %d", authorization, onLoopback, got, want)
			}
		}
	}
}

func TestABrowsersPasswordOpensOnlyTheDashboard(t *testing.T) {
	if got := ask(t, testToken, true, "localhost", "/", "").Header().Get("WWW-Authenticate"); !strings.HasPrefix(got, "Basic ") {
		t.Errorf("the dashboard's challenge is %q, for which a browser asks no password", got)
	}
	for authorization, want := range map[string]int{basic("", testToken): http.StatusUnauthorized, "Bearer " + testToken: http.StatusNotFound} {
		if got := ask(t, testToken, true, "localhost", "/other", authorization).Code; got != want {
			t.Errorf("%q at another path: %d, want %d", authorization, got, want)
		}
	}
}

func TestOffLoopbackWithNoTokenThePageSaysHowToOpenIt(t *testing.T) {
	for _, path := range []string{"/", "/?data", "/other"} {
		if reply := ask(t, "", false, "localhost", path, "Bearer "); reply.Code != http.StatusForbidden || !strings.Contains(reply.Body.String(), "set token") {
			t.Errorf("%s: %d %q", path, reply.Code, reply.Body)
		}
	}
}

func TestOnLoopbackWithNoTokenAForeignHostIsRefused(t *testing.T) {
	for want, hosts := range map[int][]string{
		http.StatusOK:        {"localhost", "LocalHost:8080", "127.0.0.1:8080", "127.0.1.1", "[::1]:8080", "[::1]"},
		http.StatusForbidden: {"", "sluice.example:8080", "localhost.example", "127.0.0.1.example", "192.0.2.1:8080", "0.0.0.0:8080"},
	} {
		for _, host := range hosts {
			if got := ask(t, "", true, host, "/?data", "").Code; got != want {
				t.Errorf("Host %q: %d, want %d", host, got, want)
			}
		}
	}
}

func TestProbesAndMetricsAreOpenToAll(t *testing.T) {
	for _, path := range []string{"/healthz", "/readyz", "/metrics"} {
		for _, token := range []string{"", testToken} {
			for _, onLoopback := range []bool{true, false} {
				if got := ask(t, token, onLoopback, "sluice.example", path, "").Code; got != http.StatusOK {
					t.Errorf("%s with token %q, on loopback %v: %d", path, token, onLoopback, got)
				}
			}
		}
	}
}
