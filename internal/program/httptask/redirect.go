package httptask

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/limit/hint"
)

const maxRedirects = 10

// movedStatuses say that the resource is elsewhere. The other redirects send a client on to see another page.
var movedStatuses = []int{http.StatusMovedPermanently, http.StatusTemporaryRedirect, http.StatusPermanentRedirect}

// isRedirect is false for one that a rule has given a meaning.
func (x exchange) isRedirect() bool {
	if x.resp == nil || x.meaning.ByRule || x.meaning.Action == hint.Wait {
		return false
	}
	status := x.resp.StatusCode
	return status == http.StatusFound || status == http.StatusSeeOther || slices.Contains(movedStatuses, status)
}

func sameOrigin(a, b *url.URL) bool { return a.Scheme == b.Scheme && strings.EqualFold(a.Host, b.Host) }

// follow gives the request that a redirect asks for. A call that only reads goes anywhere, but leaves its
// headers and body behind at the configured origin. Any other is sent again whole or not at all,
// since the success of some other page would hide that it was not carried out.
func (t *Task) follow(first, last *http.Request, resp *http.Response, redirects int) (*http.Request, error) {
	status := statusText(resp.StatusCode)
	place, err := resp.Location()
	switch {
	case err != nil || place.Scheme != "http" && place.Scheme != "https":
		return nil, fmt.Errorf("%s with no usable Location", status)
	case redirects == maxRedirects:
		return nil, fmt.Errorf("more than %d redirects", maxRedirects)
	}
	atHome := sameOrigin(place, first.URL) && sameOrigin(last.URL, first.URL)
	moved, name := slices.Contains(movedStatuses, resp.StatusCode), placeName(place, first.URL)
	if reads := t.Method == http.MethodGet || t.Method == http.MethodHead; !reads && (!atHome || !moved) {
		err := fmt.Errorf("%s to %s, which is another page; if that means success, add the rule {status: %d, then: done}", status, name, resp.StatusCode)
		if !atHome {
			err = fmt.Errorf("%s to %s: a %s is not sent on to another origin, so change the task's url", status, name, t.Method)
		}
		if err = t.withoutSecrets(err); !moved {
			err = t.taken(err)
		}
		return nil, err
	}
	next := last.Clone(last.Context())
	next.URL = place
	if atHome {
		next.URL.User = last.URL.User
	} else {
		next.Header, next.Host, next.Body, next.GetBody, next.ContentLength = http.Header{}, "", nil, nil, 0
	}
	if next.GetBody != nil {
		next.Body, err = next.GetBody()
	}
	return next, err
}

// placeName leaves out the query and another origin's path, which may hold a secret.
func placeName(place, home *url.URL) string {
	if sameOrigin(place, home) {
		return fmt.Sprintf("%.200s", place.EscapedPath())
	}
	return place.Scheme + "://" + place.Host
}

// checkDetour is for the reply at the end of a temporary redirect. A web page there is most often a login or an error page.
func (t *Task) checkDetour(first, last *http.Request, x exchange) error {
	if x.resp == nil || x.meaning.ByRule || x.meaning.Action != hint.Done || !strings.HasPrefix(x.resp.Header.Get("Content-Type"), "text/html") {
		return nil
	}
	return t.withoutSecrets(fmt.Errorf("redirected to %s, which is a web page; if that is the answer, add the rule {status: %d, then: done}",
		placeName(last.URL, first.URL), x.resp.StatusCode))
}

func isPermanent(status int) bool {
	return status == http.StatusMovedPermanently || status == http.StatusPermanentRedirect
}
