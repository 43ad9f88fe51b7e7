package hint

import (
	"net/http"
	"regexp"
	"slices"
	"time"

	"github.com/tidwall/gjson"
)

// A place is where in a reply to look: a header, a path into a JSON body, or else the whole body.
type place struct{ header, path string }

var wholeBody place

func header(name string) place { return place{header: http.CanonicalHeaderKey(name)} }
func path(p string) place      { return place{path: p} }

// values gives each element if the place holds a list.
func (p place) values(f *failure) (values []string) {
	switch {
	case p.header != "":
		return []string{field(f.resp.Header, p.header)}
	case p.path == "":
		return []string{f.text}
	}
	for _, value := range f.field(p.path).Array() {
		values = append(values, value.String())
	}
	return values
}

// A sign is a value that gives a reply a meaning.
type sign struct {
	// statuses defaults to any from 400 up.
	statuses []int
	// graphQL has the sign count only in a reply with errors and no data.
	graphQL bool
	// from is a mark of the vendor's in the body, for a value that other APIs use in another sense.
	from *regexp.Regexp
	in   place
	is   *regexp.Regexp

	means       Action
	outOfCredit bool
	alone       bool // the wait is for this call, and not for its key
	denial      Denial
	defaultWait time.Duration
	// yieldsToPushback is for advice on retries, which must not cost a task that is only being limited.
	yieldsToPushback bool
}

func (s *sign) isIn(f *failure) bool {
	return (s.statuses == nil || slices.Contains(s.statuses, f.status)) && (f.graphQL || !s.graphQL) &&
		slices.ContainsFunc(s.in.values(f), s.is.MatchString) && (s.from == nil || s.from.MatchString(f.text))
}

// findSign gives the zero sign if the failure has none. pushback tells whether its status and headers make it one.
func findSign(f *failure, pushback bool) (advice sign) {
	for _, c := range conventions {
		for _, s := range c.signs {
			switch {
			case !s.isIn(f):
			case !s.yieldsToPushback:
				return s
			case !pushback:
				advice = s
			}
		}
	}
	return advice
}

// A waitPlace is where a reply may say how long to wait, and how to read that.
type waitPlace struct {
	in    place
	parse func(text string, now time.Time) time.Duration
}

// findWait gives zero if the reply names no wait.
func findWait(f *failure, now time.Time) time.Duration {
	if wait := discordWait(f.resp); wait > 0 {
		return wait
	}
	for _, c := range conventions {
		for _, w := range c.waits {
			for _, text := range w.in.values(f) {
				if wait := w.parse(text, now); wait > 0 {
					return wait
				}
			}
		}
	}
	return 0
}

// parseShopifyCost gives the time in which the bucket refills enough for the query.
func parseShopifyCost(text string, _ time.Time) time.Duration {
	cost := gjson.Parse(text)
	lacking := cost.Get("requestedQueryCost").Num - cost.Get("throttleStatus.currentlyAvailable").Num
	if wait := lacking / cost.Get("throttleStatus.restoreRate").Num; wait > 0 && wait < maxWait.Seconds() {
		return seconds(wait)
	}
	return 0
}

// markupMessage finds the message of an XML error, or the title of a proxy's error page.
var markupMessage = regexp.MustCompile(`(?i)<(?:message|title)>([^<]+)</`)

// findMessage gives the API's own words, or nothing.
func findMessage(f *failure) string {
	for _, c := range conventions {
		for _, path := range c.messages {
			if message := f.field(path).Str; message != "" {
				return message
			}
		}
	}
	if match := markupMessage.FindStringSubmatch(f.text); match != nil {
		return match[1]
	}
	return ""
}
