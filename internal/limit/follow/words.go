package follow

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/limit/ledger"
	"github.com/sluice/sluice/internal/redact"
)

const (
	maxMessageBytes = 200
	// Webhooks and bots have their tokens in the path. Shorter segments are ordinary words.
	shortestPathSecret = 16
)

// harmlessHeaders hold no secrets, and their values are ordinary words of an API's message.
var harmlessHeaders = []string{"Accept", "Accept-Encoding", "Content-Length", "Content-Type"}

type hideKey struct{}

// WithHide gives a request's context a [ReplyOptions.Hide], for secrets that the request does not show to be such.
func WithHide(ctx context.Context, hide func(string) string) context.Context {
	return context.WithValue(ctx, hideKey{}, hide)
}

// HideOf gives what [WithHide] was given, or nil.
func HideOf(ctx context.Context) func(string) string {
	hide, _ := ctx.Value(hideKey{}).(func(string) string)
	return hide
}

// wordsOf makes an API's message safe to store and show. req and hide may be nil.
func wordsOf(status int, message string, req *http.Request, hide func(string) string) ledger.Words {
	if message == "" {
		return ledger.Words{Status: status}
	}
	// Secrets go before the cut, which could leave half of one.
	if hide != nil {
		message = hide(message)
	}
	message = redact.Printable(strings.Join(strings.Fields(secretsOf(req).Hide(message)), " "))
	if len(message) > maxMessageBytes {
		message = strings.ToValidUTF8(message[:maxMessageBytes-len("…")], "") + "…"
	}
	return ledger.Words{Status: status, Message: message}
}

// secretsOf gives all that an API could echo of the credentials in a request, and in those that were redirected to it.
func secretsOf(req *http.Request) redact.Secrets {
	secrets := redact.Secrets{}
	for req != nil {
		addHeaders(secrets, req)
		if u := req.URL; u != nil {
			password, _ := u.User.Password()
			secrets[u.User.Username()], secrets[password] = "[user]", "[password]"
			for segment := range strings.SplitSeq(u.Path+"/"+u.EscapedPath(), "/") {
				if len(segment) >= shortestPathSecret {
					secrets[segment] = "[path]"
				}
			}
			for _, values := range u.Query() {
				for _, value := range values {
					secrets[value] = "[query]"
				}
			}
			for pair := range strings.SplitSeq(u.RawQuery, "&") {
				_, escaped, _ := strings.Cut(pair, "=")
				secrets[escaped] = "[query]"
			}
		}
		if req.Response == nil {
			break
		}
		req = req.Response.Request
	}
	return secrets
}

func addHeaders(secrets redact.Secrets, req *http.Request) {
	for name, values := range req.Header {
		if slices.Contains(harmlessHeaders, name) {
			continue
		}
		for _, value := range values {
			// An API echoes "Bearer abc" as "abc".
			_, credentials, _ := strings.Cut(value, " ")
			secrets[value], secrets[credentials] = "["+name+"]", "["+name+"]"
		}
	}
	for _, cookie := range req.Cookies() {
		secrets[cookie.Value] = "[Cookie]"
	}
	if user, password, ok := req.BasicAuth(); ok {
		secrets[user], secrets[password] = "[user]", "[password]"
	}
}
