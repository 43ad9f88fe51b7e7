package httptask

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/redact"
)

// secretWords are those that the name of a credential is or ends in, as in api_key or ${GH_TOKEN_2}. MAX_TOKENS and AUTHOR have none.
const secretWords = `(api|access|secret|private|subscription)[_-]?key|token|secret|password|passwd|credentials?|signature|cookie|auth|authorization|authentication|bearer|jwt|session|(^|[^a-z])(pass|pat|pwd|sig)`

var (
	// secretName leaves out other keys, such as a project's: to take one for a credential would hide a change to the request.
	secretName = regexp.MustCompile(`(?i)(` + secretWords + `)([^a-z]|$)`)
	// In a header, a key is nearly always a credential.
	secretHeader = regexp.MustCompile(`(?i)(key|` + secretWords + `)([^a-z]|$)`)
)

// An Identifier tells what a task asks for with each payload: the method, the URL, the headers and the body.
// Credentials in the config are no part of that, so a new API key leaves every identity as it was.
// Any other variable is, since ${MODEL} changes the answer. So is every field of the payload that is sent.
type Identifier struct {
	task    *Task
	secrets *strings.Replacer
}

// Identifier reads the task's credentials once.
func (t *Task) Identifier() *Identifier {
	secrets := redact.Secrets{}
	t.URL.addCredentials(secrets, func(name string) bool { return name == "key" || secretName.MatchString(name) })
	if t.Template != nil {
		t.Template.addCredentials(secrets, secretName.MatchString)
	}
	for secret, label := range t.Secrets {
		if secretName.MatchString(label[strings.LastIndexByte(label, '/')+1:]) {
			addURLForms(secrets, strings.TrimSpace(secret), label)
		}
	}
	// Longest first, since one secret may begin with another.
	var pairs []string
	for _, secret := range slices.SortedFunc(maps.Keys(secrets), func(a, b string) int { return cmp.Or(len(b)-len(a), cmp.Compare(a, b)) }) {
		// Text that is too short to be a credential would also match parts of the payloads.
		if len(secret) >= shortestCredential {
			pairs = append(pairs, secret, redacted, escapeJSON(secret), redacted, url.QueryEscape(secret), redacted)
		}
	}
	return &Identifier{task: t, secrets: strings.NewReplacer(pairs...)}
}

const shortestCredential = 4

// Of gives a hash of what the task asks for with a payload.
func (i *Identifier) Of(payload []byte) (identity [16]byte, err error) {
	t := i.task
	v := t.sample(payload)
	if v.member != "" { // any member's answer will do, so the pool may change
		v.member = anyMember
	}
	address, err := t.URL.fill(v)
	if err != nil {
		return identity, fmt.Errorf("url: %w", err)
	}
	if origin, err := url.Parse(t.URL.origin(v)); err == nil && origin.User != nil {
		origin.User = nil
		address = origin.String() + address[len(t.URL.origin(v)):]
	}
	body, contentType, err := t.body(v)
	if err != nil {
		return identity, fmt.Errorf("body: %w", err)
	}
	// An editor may space a file's JSON afresh.
	if compact := new(bytes.Buffer); contentType == "application/json" && json.Compact(compact, body) == nil {
		body = compact.Bytes()
	}
	parts := []string{t.Method, address, string(body)}
	for _, name := range slices.Sorted(maps.Keys(t.Headers)) {
		if _, fromFile := t.LiveHeaders[name]; !fromFile && !secretHeader.MatchString(name) {
			parts = append(parts, name, t.Headers[name])
		}
		for _, path := range t.headerPaths(name) {
			parts = append(parts, Find(payload, path).String())
		}
	}
	if t.Lookup != nil { // the key stands for its row, whose cells may change as credentials do
		key, err := t.rowKey(v)
		if err != nil {
			return identity, err
		}
		parts = append(parts, key)
	}
	hash := sha256.New()
	for _, part := range parts {
		part = i.secrets.Replace(part)
		fmt.Fprintf(hash, "%d %s", len(part), part)
	}
	return [16]byte(hash.Sum(nil)), nil
}

// checkIdentity keeps a worker with another prompt or model from putting its answers among a batch's.
func (t *Task) checkIdentity(want string, payload []byte) error {
	if want == "" {
		return nil
	}
	got, err := t.Identifier().Of(payload)
	if err == nil && hex.EncodeToString(got[:]) != want {
		err = errors.New("not sent: this worker's config gives the task another method, URL, header or body than the batch command's did")
	}
	return err
}
