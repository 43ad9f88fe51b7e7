package observe

import (
	"crypto/sha256"
	"crypto/subtle"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/sluice/sluice/internal/problem"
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

// guardForPrograms asks for the token on loopback too, since any web page can have a browser post there.
func guardForPrograms(next http.Handler, token string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case token == "":
			(&problem.Problem{Status: http.StatusForbidden, Detail: "this is served only with a token: set token in the config"}).Write(w)
		case !HasToken(r, token):
			w.Header().Set("WWW-Authenticate", `Bearer realm="Sluice"`)
			(&problem.Problem{Status: http.StatusUnauthorized, Detail: "this needs Sluice's token: send it as Authorization: Bearer, or as X-Api-Key"}).Write(w)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// HasToken tells whether a request carries the token. No request carries an empty one.
func HasToken(r *http.Request, token string) bool {
	return isToken(tokenOf(r), token) || isToken(r.Header.Get("X-Api-Key"), token)
}

func isToken(given, token string) bool {
	// Hashes have one length, so the time of a comparison tells nothing of the token's.
	got, want := sha256.Sum256([]byte(given)), sha256.Sum256([]byte(token))
	return token != "" && subtle.ConstantTimeCompare(got[:], want[:]) == 1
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

func tokenOf(r *http.Request) string {
	if _, password, ok := r.BasicAuth(); ok && takesPassword(r) {
		return password
	}
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token)
	}
	return ""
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
