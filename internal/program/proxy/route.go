package proxy

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/sluice/sluice/internal/program/httptask"
	"github.com/sluice/sluice/throttle"
)

// headerPrefix starts a path that names a header of the request, and not a field of its body.
const headerPrefix = "header:"

// A Route is one API that the proxy stands before.
type Route struct {
	// Task has the API's url, the headers that are added and the limits.
	httptask.Task
	MaxWait time.Duration
	// MaxBody bounds a body that a limit reads.
	MaxBody int64

	destinations sync.Map // by member, if they come from no file
}

func (r *Route) destination(member string, source httptask.Source) (httptask.Destination, error) {
	if known, found := r.destinations.Load(member); found {
		return known.(httptask.Destination), nil
	}
	to, err := r.Destination(member, source)
	if err == nil && r.Lookup == nil && len(r.LiveHeaders) == 0 {
		r.destinations.Store(member, to)
	}
	return to, err
}

// CheckLimit reports a limit that reads a request in a way that cannot work.
func CheckLimit(l httptask.Limit) error {
	for _, path := range []string{l.Key, l.Tier, l.Cost} {
		if err := CheckPath(path); err != nil {
			return err
		}
	}
	if e := l.Estimate; e != nil && slices.ContainsFunc(slices.Concat(e.Tokens, e.Plus), isHeader) {
		return errors.New("an estimate reads only the body")
	}
	if isHeader(l.Settle) {
		return errors.New("settle reads only the reply's body")
	}
	return nil
}

// CheckPath reports a path that names a header which cannot be read.
func CheckPath(path string) error {
	switch name, isHeader := strings.CutPrefix(path, headerPrefix); {
	case isHeader && !httpguts.ValidHeaderFieldName(name):
		return fmt.Errorf("%q does not name a header; write it as in %sX-Tenant", path, headerPrefix)
	case isHeader && slices.Contains(tokenHeaders, http.CanonicalHeaderKey(name)):
		return fmt.Errorf("the header %s carries Sluice's token; use another, such as X-Tenant", name)
	}
	return nil
}

func isHeader(path string) bool { return strings.HasPrefix(path, headerPrefix) }

// readsBody need not look at the lookup, whose key is also a limit's.
func (r *Route) readsBody() bool {
	inBody := func(path string) bool { return path != "" && !isHeader(path) }
	return slices.ContainsFunc(r.Limits, func(l httptask.Limit) bool {
		return inBody(l.Key) || inBody(l.Tier) || inBody(l.Cost) || l.Estimate != nil
	})
}

// sourceOf shows a header as a document with that one field, so that it is read by a payload's rules.
func sourceOf(header http.Header, body []byte) httptask.Source {
	return func(path string) []byte {
		name, isHeader := strings.CutPrefix(path, headerPrefix)
		if !isHeader {
			return body
		}
		fields := map[string]string{}
		if values := header.Values(name); len(values) > 0 {
			fields[path] = values[0]
		}
		document, _ := json.Marshal(fields) // strings always have a JSON form
		return document
	}
}

func (r *Route) needs(source httptask.Source) (needs []throttle.Need, err error) {
	needs = make([]throttle.Need, len(r.Limits))
	for i, limit := range r.Limits {
		if needs[i], err = limit.NeedFrom(source); err != nil {
			return nil, err
		}
	}
	return needs, nil
}
