package proxy

import (
	"bufio"
	"fmt"
	"net/http"
	"strings"
	"testing"
)

func TestPathsAndQueriesPassUnchangedUnderTheBase(t *testing.T) {
	withRig(t, perSecond(100), func(r *rig) {
		for i, c := range [][2]string{
			{"", "/v1"}, {"/", "/v1/"}, {"/a%2Fb/c%20d", "/v1/a%2Fb/c%20d"}, {"/a%2fb|c", "/v1/a%2fb%7Cc"},
			{"//other.test/x", "/v1//other.test/x"}, {"/@other.test", "/v1/@other.test"}, {"/a...b/..c/./d", "/v1/a...b/..c/./d"},
			{"/100%25", "/v1/100%25"}, {"/a?z=1&a=%2F;b&a=+&&bad=%", "/v1/a?z=1&a=%2F;b&a=+&&bad=%"},
		} {
			r.get(c[0])
			if got := r.wantCalls(i + 1)[i]; got.RequestURI != c[1] || got.Host != "api.test" {
				t.Errorf("%s reached %s%s, want %s", c[0], got.Host, got.RequestURI, c[1])
			}
		}
	})
}

func TestNoPathLeavesTheBase(t *testing.T) {
	withRig(t, perHour(100), func(r *rig) {
		for _, path := range []string{
			"/..", "/../admin", "/a/../../admin", "/%2e%2E/admin", "/.%2e/admin", "/..%2Fadmin", "/a%2F..%2F..%2Fadmin", "/..%5Cadmin", `/..\admin`,
			"/%252e%252e/admin", "/100%25/%252e%252e%252fadmin", "/..;/admin", "/..%00/admin", "/..%20/admin", "/..%3Fx",
		} {
			r.wantProblem(r.get(path), http.StatusBadRequest, "..")
		}
		for _, path := range []string{"x/a", "%2Fa", "@other.test/"} {
			r.wantProblem(r.get(path), http.StatusNotFound, "no proxy")
		}
		r.wantCalls(0)
		r.wantUsed("", 0)
	})
}

func TestTheClientDoesNotChooseTheHost(t *testing.T) {
	withRig(t, perSecond(100), func(r *rig) {
		conn, err := r.front.Dial(r.Context(), "", "")
		r.must(err)
		defer conn.Close()
		fmt.Fprint(conn, "GET http://other.test/proxy/api/a HTTP/1.1\r\nHost: other.test\r\nX-Forwarded-Host: other.test\r\nConnection: Authorization\r\n\r\n")
		resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
		r.must(err)
		resp.Body.Close()
		got := r.wantCalls(1)[0]
		if all := fmt.Sprint(got.Host, got.RequestURI, got.Header); strings.Contains(all, "other") || !strings.Contains(all, apiKey) {
			t.Errorf("the API got %s", all)
		}
	})
}

func TestTheTokenNeverReachesTheAPI(t *testing.T) {
	withRig(t, perSecond(100), func(r *rig) {
		r.route.Headers = map[string]string{"X-Key": apiKey}
		r.setURL("http://api.test/?version=2")
		r.get("/a?key="+token+"&q=1&version=1&k=%73"+token[1:], "X-Api-Key", token, "Api-Key", token, "Cookie", "t="+token, "X-Key", "mine", "X-Trace", "7")
		got := r.wantCalls(1)[0]
		if got.RequestURI != "/a?q=1&version=2" || strings.Contains(fmt.Sprint(got.Header), token) || fmt.Sprint(got.Header["X-Key"], got.Header["X-Trace"]) != "["+apiKey+"] [7]" {
			t.Errorf("the API got %s with %v", got.RequestURI, got.Header)
		}
		r.wantProblem(r.get("/bot"+token), http.StatusBadRequest, "token")
	})
}

func TestRedirectsAreNotFollowedAndLeadBackToTheProxy(t *testing.T) {
	withRig(t, perSecond(100), func(r *rig) {
		r.setURL("http://api.test/v1?key=secret-in-the-query")
		r.answer(func(w http.ResponseWriter, req *http.Request) {
			w.Header().Set("Location", req.Header.Get("To"))
			w.WriteHeader(http.StatusFound)
		})
		cases := map[string]string{
			"http://API.test:80/v1/b%2Fc?key=secret-in-the-query&page=2": "/proxy/api/b%2Fc?page=2",
			"b":      "/proxy/api/b",
			"/v1":    "/proxy/api",
			"/v10/b": "http://api.test/v10/b",
			"https://files.test/b?key=secret-in-the-query": "https://files.test/b?key=*******************",
		}
		for to, want := range cases {
			if got := r.get("/a", "To", to); got.StatusCode != http.StatusFound || got.Header.Get("Location") != want {
				t.Errorf("%s: got %d to %s, want %s", to, got.StatusCode, got.Header.Get("Location"), want)
			}
		}
		r.wantProblem(r.get("/a", "To", "https://files.test/b", "X-Api-Key", token), http.StatusBadGateway, "X-Api-Key")
		r.wantCalls(len(cases) + 1)
	})
}
