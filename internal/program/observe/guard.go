package observe

import (
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/sluice/sluice/internal/token"
)

// HowToOpen is for the user of a site that is not on loopback and has no token.
const HowToOpen = "only /healthz, /readyz and /metrics are served, because this address is not loopback and there is no token: " +
	"for the rest, set token in the config (SLUICE_TOKEN for the demo), or listen on 127.0.0.1"

// guard decides who may reach private: whoever has the token or, if there is none, whoever is on this machine.
func guard(private http.Handler, token string, onLoopback bool) http.Handler {
	switch {
	case token != "":
		return requireToken(private, token)
	case onLoopback:
		return requireLocalHost(private)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, HowToOpen, http.StatusForbidden) })
}

// HasToken tells whether a request carries the token. No request carries an empty one.
func HasToken(r *http.Request, want string) bool {
	_, password, _ := r.BasicAuth()
	return token.IsIn(r.Header, want) || takesPassword(r) && token.Matches(password, want)
}

func requireToken(next http.Handler, token string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if HasToken(r, token) {
			next.ServeHTTP(w, r)
			return
		}
		if takesPassword(r) {
			w.Header().Add("WWW-Authenticate", `Basic realm="Sluice", charset="UTF-8"`)
		}
		w.Header().Add("WWW-Authenticate", `Bearer realm="Sluice"`)
		http.Error(w, "this needs the token: send it as Authorization: Bearer, or sign in to the dashboard with it as the password, under any name", http.StatusUnauthorized)
	})
}

// takesPassword is true only for the dashboard, which checks where an action comes from. A browser
// that has signed in also adds the password to requests that other sites have it make.
func takesPassword(r *http.Request) bool { return r.URL.Path == "/" }

// requireLocalHost keeps out a web page that has pointed its own host name at 127.0.0.1.
func requireLocalHost(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host := (&url.URL{Host: r.Host}).Hostname()
		if !strings.EqualFold(host, "localhost") && !net.ParseIP(host).IsLoopback() {
			http.Error(w, "with no token, the host must be localhost or a loopback address: for any other, set token in the config", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}
