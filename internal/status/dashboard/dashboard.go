// Package dashboard serves the live page, the data that it polls and its actions.
//
// The page is one document, and its data comes from the same URL with a query.
// It posts actions to that URL too, so it works at whatever path it is mounted.
package dashboard

import (
	"cmp"
	"context"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/puzpuzpuz/xsync/v4"
	"golang.org/x/sync/semaphore"
	"golang.org/x/sync/singleflight"
)

const (
	readTimeout = 4 * time.Second
	// All viewers share a reading for at least shortestShare from its start, which is just under the pace of one page.
	// They share a slow one for sharePerRead times as long as it took, so that they cannot keep Redis busy.
	shortestShare, longestShare = 900 * time.Millisecond, 8 * time.Second
	sharePerRead                = 5
	// maxSearches bounds how many different searches are read or cached at once.
	maxSearches = 32
)

// keySteps are the numbers of keys that the page can ask for. They are few, so that viewers share readings.
var keySteps = []string{"8", "50", "250"}

//go:embed assets
var assets embed.FS

// A Query chooses the keys that the page lists: up to Keys for each limit, narrowed to a Search.
type Query struct {
	Search string
	Keys   int
}

// Source reads the page's data. It returns when ctx ends. Its error is never shown.
type Source func(ctx context.Context, query Query) (Reading, error)

type handler struct {
	page, policy string
	source       Source
	maxSearch    int
	controls     *Controls // nil if the page is read-only

	reads    singleflight.Group
	cache    *xsync.Map[string, result] // by query, while it is shared
	searches *semaphore.Weighted        // counts the searches that are being read or are cached
}

// A result is what the Source gave for one query.
type result struct {
	data []byte
	err  error
}

var errTooManySearches = errors.New("too many searches")

// Handler serves the dashboard. It refuses a search of more than maxSearch bytes. With no controls it is read-only.
func Handler(source Source, maxSearch int, controls *Controls) http.Handler {
	style := asset("style.css")
	var modules []string
	for _, name := range []string{"dom", "format", "chart", "lists", "limits", "summary", "panels", "tasks", "controls", "main"} {
		modules = append(modules, asset(name+".js"))
	}
	script := strings.Replace(strings.Join(modules, ""), "/*keySteps*/", strings.Join(keySteps, ", "), 1)
	return &handler{
		page: strings.NewReplacer("/*style*/", style, "/*script*/", script, "/*maxSearch*/", strconv.Itoa(maxSearch)).Replace(asset("index.html")),
		policy: fmt.Sprintf("default-src 'none'; style-src %s; script-src %s; connect-src 'self'; img-src data:; "+
			"base-uri 'none'; form-action 'none'; frame-ancestors 'self'; require-trusted-types-for 'script'",
			hashSource(style), hashSource(script)),
		source: source, maxSearch: maxSearch, controls: controls,
		cache: xsync.NewMap[string, result](), searches: semaphore.NewWeighted(maxSearches),
	}
}

func asset(name string) string {
	text, err := assets.ReadFile("assets/" + name)
	if err != nil {
		panic(err)
	}
	// A browser hashes inline text after it has dropped a Windows checkout's CRs.
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

func hashSource(inline string) string {
	sum := sha256.Sum256([]byte(inline))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", h.policy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("Cache-Control", "no-store")
	switch {
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		h.serveAction(w, r)
	case r.URL.Query().Has("data"):
		h.serveData(w, r)
	default:
		header.Set("Content-Type", "text/html; charset=utf-8")
		_, _ = io.WriteString(w, strings.Replace(h.page, "/*offered*/", h.controls.offered(r), 1))
	}
}

func (h *handler) serveAction(w http.ResponseWriter, r *http.Request) {
	switch {
	case h.controls == nil:
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "the dashboard is read-only", http.StatusMethodNotAllowed)
	case r.Method != http.MethodPost:
		w.Header().Set("Allow", "GET, HEAD, POST")
		http.Error(w, "an action must be a POST", http.StatusMethodNotAllowed)
	default:
		h.controls.ServeHTTP(w, r)
	}
}

func (h *handler) serveData(w http.ResponseWriter, r *http.Request) {
	params := r.URL.Query()
	query, keys := Query{Search: strings.TrimSpace(params.Get("search"))}, cmp.Or(params.Get("keys"), keySteps[0])
	if len(query.Search) > h.maxSearch {
		http.Error(w, fmt.Sprintf("A search is at most %d bytes long.", h.maxSearch), http.StatusBadRequest)
		return
	}
	if !slices.Contains(keySteps, keys) {
		http.Error(w, "The number of keys must be one of "+strings.Join(keySteps, ", ")+".", http.StatusBadRequest)
		return
	}
	query.Keys, _ = strconv.Atoi(keys)
	// A final reading is never shared with one that began before the end.
	id := fmt.Sprintf("%s %s %s", w.Header().Get(finalHeader), keys, query.Search)
	shared, err, _ := h.reads.Do(id, func() (any, error) { return h.read(r.Context(), id, query) })
	switch {
	case errors.Is(err, errTooManySearches):
		http.Error(w, "Too many searches are running.", http.StatusTooManyRequests)
	case err != nil:
		http.Error(w, "Redis is away.", http.StatusServiceUnavailable)
	default:
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(shared.([]byte))
	}
}

// read gives the data for a query, from the cache while that is fresh.
func (h *handler) read(ctx context.Context, id string, query Query) ([]byte, error) {
	if cached, fresh := h.cache.Load(id); fresh {
		return cached.data, cached.err
	}
	// The page with no search is always served.
	isSearch := query.Search != ""
	if isSearch && !h.searches.TryAcquire(1) {
		return nil, errTooManySearches
	}
	// Other viewers wait for this read, so it goes on if the first one leaves.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), readTimeout)
	defer cancel()
	began := time.Now()
	var data []byte
	reading, err := h.source(ctx, query)
	if err == nil {
		data, err = reading.encode()
	}
	took := time.Since(began)
	h.cache.Store(id, result{data, err})
	time.AfterFunc(min(max(sharePerRead*took, shortestShare), longestShare)-took, func() {
		h.cache.Delete(id)
		if isSearch {
			h.searches.Release(1)
		}
	})
	return data, err
}
