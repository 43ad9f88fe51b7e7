package httptask

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/redact"
	"github.com/sluice/sluice/internal/table"
)

const (
	previewBodyBytes = 2 << 10
	redacted         = "[redacted]"
)

// Preview gives the request for a payload as text that is safe to print, and sends nothing.
func (t *Task) Preview(payload []byte) (string, error) {
	req, err := t.request(context.Background(), t.sample(payload))
	if err != nil {
		return "", err
	}
	body, err := io.ReadAll(req.Body)
	if err != nil {
		return "", err
	}
	if t.OAuth2 != nil {
		req.Header.Set("Authorization", "Bearer "+redacted)
	}
	if t.Sign != nil {
		for _, name := range signingHeaders {
			req.Header.Set(name, redacted)
		}
	}
	address := *req.URL
	if address.User != nil && req.Header.Get("Authorization") == "" {
		req.Header.Set("Authorization", "Basic "+redacted) // as net/http will send it
	}
	address.User = nil
	shown := address.String()
	if t.URL.hostHasColumn() {
		v, host := t.sample(payload), t.URL
		v.row, host.user = table.Row{}, ""
		for _, column := range t.Columns() {
			v.row[column] = lookupPrefix + column
		}
		shown = host.origin(v) + address.RequestURI()
	}
	lines := []string{req.Method + " " + t.hide(shown)}
	for _, name := range slices.Sorted(maps.Keys(req.Header)) {
		lines = append(lines, name+": "+t.previewHeader(name, req.Header))
	}
	if len(body) > 0 {
		// Secrets go before the cut, which could leave half of one.
		text := t.hide(string(body))
		if len(text) > previewBodyBytes {
			text = strings.ToValidUTF8(text[:previewBodyBytes], "") + fmt.Sprintf("… (%d bytes in all)", len(body))
		}
		lines = append(lines, "", text)
	}
	for i, line := range lines {
		lines[i] = redact.Printable(line)
	}
	return strings.Join(lines, "\n"), nil
}

// previewHeader hides every value that could be a key, also one written in the config itself.
func (t *Task) previewHeader(name string, header http.Header) string {
	value := header.Get(name)
	holdsKey := NamesCredential(name) || strings.Contains(name, "Auth") || name == "Cookie" || t.LiveHeaders[name] != nil
	if isPlainHeader(name) || hasPlaceholder(t.headerPieces(name)) && !holdsKey {
		return t.hide(value)
	}
	if scheme, _, ok := strings.Cut(value, " "); ok && slices.Contains([]string{"bearer", "basic", "token"}, strings.ToLower(scheme)) {
		return scheme + " " + redacted
	}
	return redacted
}
