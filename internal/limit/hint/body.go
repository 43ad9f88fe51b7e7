package hint

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"time"
	"unsafe"

	"github.com/tidwall/gjson"
)

const (
	// maxBodyBytes is how much of a body is looked at.
	maxBodyBytes = 64 << 10
	// firstReadBytes holds most errors whole.
	firstReadBytes = 1 << 10

	// These bound the wait for a body, which may trickle or never end.
	errorPatience   = time.Second
	successPatience = 100 * time.Millisecond
)

// body is what is looked at of a reply's body. It is read only once something asks for it.
type body struct {
	resp *http.Response
	// isGiven means that the caller has read the body, and leaves its meaning to this package.
	isGiven bool

	isRead bool
	read   []byte
}

func newBody(resp *http.Response, given []byte) *body {
	return &body{resp: resp, isGiven: given != nil, isRead: given != nil, read: given}
}

// text shares the body's memory, which nothing writes to, since a copy could take many megabytes.
func (b *body) text() string {
	read := b.bytes()
	return unsafe.String(unsafe.SliceData(read), len(read))
}

// start is as much of the text as an error needs.
func (b *body) start() string {
	text := b.text()
	return text[:min(len(text), maxBodyBytes)]
}

func (b *body) bytes() []byte {
	if b.isRead {
		return b.read
	}
	b.isRead = true
	resp := b.resp
	success := resp.StatusCode < http.StatusBadRequest
	if resp.Body == nil || resp.Body == http.NoBody || resp.StatusCode < http.StatusOK || success && !mayBeJSON(resp.Header) {
		return nil
	}
	patience := errorPatience
	if success {
		patience = successPatience
	}
	room := int64(firstReadBytes)
	if resp.ContentLength > 0 { // one read then takes it whole, and meets its end
		room = min(resp.ContentLength, maxBodyBytes-1) + 1
	}
	peeked, giveUp := &peekedBody{start: make([]byte, 0, room), rest: resp.Body}, time.NewTimer(patience)
	defer giveUp.Stop()
	peeked.fill(giveUp.C)
	resp.Body, b.read = peeked, peeked.start
	return b.read
}

func (b *body) field(path string) gjson.Result { return jsonField(b.text(), path) }

// jsonField finds nothing in text of another kind, where gjson would find a document in the middle.
func jsonField(text, path string) gjson.Result {
	if text = strings.TrimSpace(text); text == "" || text[0] != '{' && text[0] != '[' {
		return gjson.Result{}
	}
	return gjson.Get(text, path)
}

func mediaType(header http.Header) string {
	kind, _, _ := strings.Cut(strings.ToLower(field(header, "Content-Type")), ";")
	return strings.TrimSpace(kind)
}

// mayBeJSON rules out event streams and downloads. Some APIs label JSON as text, or not at all.
func mayBeJSON(header http.Header) bool {
	kind := mediaType(header)
	isJSON := kind == "application/json" || strings.HasSuffix(kind, "+json") && !strings.Contains(kind, "stream")
	return (isJSON || kind == "text/plain" || kind == "") && !strings.HasPrefix(field(header, "Content-Disposition"), "attachment")
}

// peekedBody yields a body from its start, with any error that peeking met in its place.
type peekedBody struct {
	start []byte
	err   error
	// pending gives the result of the read that was under way when peeking gave up.
	pending chan chunk
	rest    io.ReadCloser
}

type chunk struct {
	data []byte
	err  error
}

// fill reads in a goroutine, since a read cannot be interrupted without spoiling the body.
func (b *peekedBody) fill(giveUp <-chan time.Time) {
	for b.err == nil && len(b.start) < maxBodyBytes {
		if len(b.start) == cap(b.start) {
			b.start = slices.Grow(b.start, len(b.start))
		}
		data := b.start[len(b.start):min(cap(b.start), maxBodyBytes)]
		read := make(chan chunk, 1)
		go func() {
			n, err := b.rest.Read(data)
			read <- chunk{data[:n], err}
		}()
		select {
		case c := <-read:
			b.start, b.err = b.start[:len(b.start)+len(c.data)], c.err
		case <-giveUp:
			b.pending = read
			return
		}
	}
}

func (b *peekedBody) Read(p []byte) (int, error) {
	if len(b.start) == 0 && b.pending != nil {
		c := <-b.pending
		b.start, b.err, b.pending = c.data, c.err, nil
	}
	switch {
	case len(b.start) > 0:
		n := copy(p, b.start)
		b.start = b.start[n:]
		return n, nil
	case b.err != nil:
		return 0, b.err
	}
	return b.rest.Read(p)
}

func (b *peekedBody) Close() error { return b.rest.Close() }
