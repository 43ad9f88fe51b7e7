package httptask

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/net/http/httpguts"
)

const (
	// In a header, taskIDPath means the task's own ID and not a field of its payload.
	taskIDPath        = "task.id"
	taskIDPlaceholder = "{{" + taskIDPath + "}}"
	// maxHeaderBytes bounds a filled header. Servers refuse far shorter ones.
	maxHeaderBytes = 64 << 10
)

// idempotencyName matches the headers by whose value an API tells a repeated call from a new one.
var idempotencyName = regexp.MustCompile(`(?i)idempotency-?(key|token)$|^paypal-request-id$`)

// CheckHeader reports a header of the task that cannot be sent, without quoting its value.
func (t *Task) CheckHeader(name string) error {
	pieces, err := parsePieces(t.Headers[name])
	switch {
	case !httpguts.ValidHeaderFieldName(name):
		return errors.New("not a valid header name")
	case !httpguts.ValidHeaderFieldValue(t.Headers[name]):
		return errors.New("the value holds a line break or another control character")
	case err != nil:
		return err
	case name == "Host" && t.variesByTask(pieces):
		return errors.New("takes no placeholder for a field, since a payload never chooses the host; use a lookup")
	case idempotencyName.MatchString(name) && !t.variesByTask(pieces):
		return errors.New(`is the same for every task, so the API would carry out only the first; write "` + taskIDPlaceholder + `", or a field such as "{{order_id}}"`)
	case t.LiveHeaders[name] == nil && secretName.MatchString(name) && t.onlyMemberFills(pieces) && !t.holdsSecret(name):
		return errors.New("would make a pool's member the credential, and a member's name is stored in Redis and shown in status")
	case t.LiveHeaders[name] != nil && len(t.headerPaths(name)) > 0:
		return errors.New("holds both a secret file and a field of the payload; give the secret as a variable")
	}
	return nil
}

// holdsSecret tells whether a header has the text of a variable.
func (t *Task) holdsSecret(name string) bool {
	for secret := range t.Secrets {
		if secret != "" && strings.Contains(t.Headers[name], Literal(secret)) {
			return true
		}
	}
	return false
}

func hasPlaceholder(pieces []piece) bool { return len(pieces) > 0 && pieces[0].path != "" }

// headerPieces gives a header as it was when the config was read.
func (t *Task) headerPieces(name string) []piece {
	pieces, _ := parsePieces(t.Headers[name]) // it has passed CheckHeader
	return pieces
}

func (t *Task) headerPaths(name string) (paths []string) {
	for _, p := range t.headerPieces(name) {
		if p.path != taskIDPath && t.isField(p.path) {
			paths = append(paths, p.path)
		}
	}
	return paths
}

// fillHeaders gives the configured headers of one call.
func (t *Task) fillHeaders(v values) (http.Header, error) {
	header := http.Header{}
	for _, name := range slices.Sorted(maps.Keys(t.Headers)) {
		value, err := t.fillHeader(name, v)
		if err != nil {
			return nil, fmt.Errorf("header %s: %w", name, err)
		}
		header.Set(name, value)
	}
	return header, nil
}

// header gives the present value of one of LiveHeaders, which hold no field of a payload.
func (t *Task) header(name string, v values) string {
	value, _ := t.fillHeader(name, v) // a call with these values has been sent
	return value
}

func (t *Task) fillHeader(name string, v values) (string, error) {
	parts, live := t.LiveHeaders[name]
	if !live {
		parts = LiveText{{Text: t.Headers[name]}}
	}
	return parts.fill(name, v)
}

// fill gives the text with its placeholders filled, for the header of this name.
func (l LiveText) fill(name string, v values) (string, error) {
	var out strings.Builder
	for _, part := range l {
		pieces, err := parsePieces(part.Text)
		if err != nil {
			return "", err
		}
		for _, p := range pieces {
			value, err := p.fillHeader(name, v)
			if err != nil {
				return "", err
			}
			if out.WriteString(p.text + value); value != "" && out.Len() > maxHeaderBytes {
				return "", fmt.Errorf("field %q makes it longer than %d bytes", p.path, maxHeaderBytes)
			}
		}
		// A faulty file may yet be put right, so it is no error here: net/http refuses to send it.
		if part.File != nil {
			out.WriteString(part.File.Content())
		}
	}
	return strings.TrimSpace(out.String()), nil
}

func fitsHeader(text string) bool { return !strings.ContainsFunc(text, unicode.IsControl) }

func (p piece) fillHeader(name string, v values) (string, error) {
	switch {
	case p.path == "":
		return "", nil
	case p.path == taskIDPath && !httpguts.ValidHeaderFieldValue(v.id):
		return "", errors.New("the task's ID holds a control character")
	case p.path == taskIDPath:
		return v.id, nil
	}
	value, err := p.fillText(v)
	switch {
	case err != nil:
		return "", err
	case !fitsHeader(value):
		return "", fmt.Errorf("field %q holds a line break or another control character", p.path)
	case strings.TrimSpace(value) == "" && idempotencyName.MatchString(name):
		return "", fmt.Errorf("field %q is empty, so it cannot tell this call from others", p.path)
	}
	return value, nil
}
