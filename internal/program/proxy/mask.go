package proxy

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"net/http"
	"slices"

	"github.com/sluice/sluice/internal/redact"
)

// shortestSecret spares values such as "true" or "1000", which a reply holds for other reasons.
const shortestSecret = 8

// A mask writes stars over secrets. Lengths stay as they are, so a reply's Content-Length holds.
type mask [][]byte

func newMask(lists ...[]string) (m mask) {
	for _, secret := range slices.Concat(lists...) {
		if len(secret) >= shortestSecret {
			for _, form := range redact.Forms(secret) {
				m = append(m, []byte(form))
			}
		}
	}
	// Longest first, since one secret may hold another.
	slices.SortFunc(m, func(a, b []byte) int { return cmp.Or(len(b)-len(a), bytes.Compare(a, b)) })
	return slices.CompactFunc(m, bytes.Equal)
}

// apply changes data in place, and tells whether it did.
func (m mask) apply(data []byte) (changed bool) {
	for _, secret := range m {
		for rest := data; ; changed = true {
			at := bytes.Index(rest, secret)
			if at < 0 {
				break
			}
			copy(rest[at:], bytes.Repeat([]byte("*"), len(secret)))
			rest = rest[at+len(secret):]
		}
	}
	return changed
}

func (m mask) text(text string) string {
	if data := []byte(text); m.apply(data) {
		return string(data)
	}
	return text
}

func (m mask) header(header http.Header) {
	for _, values := range header {
		for i, value := range values {
			values[i] = m.text(value)
		}
	}
}

// undecided gives the length of the longest end of data that is the start of a secret.
func (m mask) undecided(data []byte) int {
	for n := min(len(data), len(m[0])-1); n > 0; n-- {
		end := data[len(data)-n:]
		if slices.ContainsFunc(m, func(secret []byte) bool { return len(secret) > n && bytes.HasPrefix(secret, end) }) {
			return n
		}
	}
	return 0
}

// A maskedBody holds back only bytes that may be the start of a secret, so a stream's events pass as they come.
type maskedBody struct {
	reply  *http.Response
	source io.ReadCloser
	mask   mask

	held  []byte
	ready int // how much of held may go
	err   error
}

func (b *maskedBody) Read(p []byte) (int, error) {
	for b.ready == 0 && b.err == nil && len(p) > 0 {
		var n int
		n, b.err = b.source.Read(p)
		data := p[:n]
		if len(b.held) > 0 {
			data = append(b.held, data...)
		}
		b.mask.apply(data)
		if b.ready = len(data); !errors.Is(b.err, io.EOF) {
			b.ready -= b.mask.undecided(data)
		}
		if len(b.held) == 0 && b.ready == n && n > 0 { // it is all in p already
			b.ready = 0
			return n, b.err
		}
		b.held = slices.Clone(data)
	}
	n := copy(p, b.held[:b.ready])
	if b.held, b.ready = b.held[n:], b.ready-n; b.ready > 0 {
		return n, nil
	}
	return n, b.err
}

func (b *maskedBody) Close() error {
	err := b.source.Close()
	b.mask.header(b.reply.Trailer)
	return err
}
