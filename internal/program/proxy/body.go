package proxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/internal/problem"
)

const (
	// smallBody is the length up to which a body is read at once, so that it can go out with its headers.
	smallBody = 16 << 10
	// mostAhead is how much of a body is read while its request waits.
	mostAhead = 1 << 20
)

// A requestBody is the client's body. What has been read early is in start.
type requestBody struct {
	length  int64 // -1 if it is not known
	cancel  context.CancelCauseFunc
	isWhole bool // load has read all of it
	sending atomic.Bool

	mu    sync.Mutex
	start []byte
	rest  io.Reader
	err   error // what rest ended with
}

// load reads the whole body if it is small, or if a limit needs it.
func (b *requestBody) load(route *Route) (refused *problem.Problem) {
	most := int64(smallBody)
	if route.readsBody() {
		most = route.MaxBody
	} else if b.length < 0 || b.length > most {
		return nil
	}
	for b.length <= most && int64(len(b.start)) <= most && b.err == nil {
		b.readMore()
	}
	switch {
	case max(b.length, int64(len(b.start))) > most:
		return &problem.Problem{Status: http.StatusRequestEntityTooLarge, Detail: fmt.Sprintf("the body is longer than the proxy's max_body, %d bytes", most)}
	case !errors.Is(b.err, io.EOF):
		return errBrokenBody
	}
	b.isWhole, b.length = true, int64(len(b.start))
	return nil
}

var errBrokenBody = badRequest("the request's body broke off, or stalled")

func (b *requestBody) readMore() {
	if len(b.start) == cap(b.start) {
		room := int64(smallBody)
		if b.length >= 0 {
			room = min(b.length-int64(len(b.start))+1, mostAhead)
		}
		b.start = slices.Grow(b.start, int(room))
	}
	var n int
	n, b.err = b.rest.Read(b.start[len(b.start):cap(b.start)])
	b.start = b.start[:len(b.start)+n]
}

// readAhead is for a request that waits. The server notices that a client has left only once its body has been read.
func (b *requestBody) readAhead() {
	for more := true; more; {
		b.mu.Lock()
		if more = !b.sending.Load() && b.err == nil && len(b.start) < mostAhead; more {
			b.readMore()
		}
		b.mu.Unlock()
	}
}

func (b *requestBody) Read(p []byte) (n int, err error) {
	b.sending.Store(true)
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.start) > 0 {
		n = copy(p, b.start)
		b.start = b.start[n:]
		return n, nil
	}
	if b.err == nil {
		n, b.err = b.rest.Read(p)
	}
	if b.err != nil && !errors.Is(b.err, io.EOF) {
		b.cancel(errBrokenBody) // so that the API is not blamed
	}
	return n, b.err
}
