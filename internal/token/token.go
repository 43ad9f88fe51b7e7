// Package token checks the token that guards what Sluice serves.
package token

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"strings"

	"github.com/sluice/sluice/internal/problem"
)

// Require guards a handler for programs. It asks for the token on loopback too, since any web page can have a browser post there.
func Require(next http.Handler, token string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case token == "":
			(&problem.Problem{Status: http.StatusForbidden, Detail: "this is served only with a token: set token in the config"}).Write(w)
		case !IsIn(r.Header, token):
			w.Header().Set("WWW-Authenticate", `Bearer realm="Sluice"`)
			(&problem.Problem{Status: http.StatusUnauthorized, Detail: "this needs Sluice's token: send it as Authorization: Bearer, or as X-Api-Key"}).Write(w)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// IsIn tells whether a request has the token, as a bearer token or as X-Api-Key.
func IsIn(header http.Header, token string) bool {
	scheme, bearer, _ := strings.Cut(header.Get("Authorization"), " ")
	return strings.EqualFold(scheme, "Bearer") && Matches(strings.TrimSpace(bearer), token) || Matches(header.Get("X-Api-Key"), token)
}

// Matches tells whether the given text is the token. Nothing matches an empty one.
func Matches(given, token string) bool {
	// Hashes have one length, so the time of a comparison tells nothing of the token's.
	got, want := sha256.Sum256([]byte(given)), sha256.Sum256([]byte(token))
	return token != "" && subtle.ConstantTimeCompare(got[:], want[:]) == 1
}
