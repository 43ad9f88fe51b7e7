package httptask

import (
	"encoding/base64"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/sluice/sluice/internal/redact"
)

// plainHeaders hold no secret, and an API's complaints often quote them.
var plainHeaders = map[string]bool{"Accept": true, "Content-Type": true, "Host": true, "User-Agent": true}

var (
	placeholder = regexp.MustCompile(`\{\{.*?\}\}`)
	// credentialName matches the names of query parameters and body fields whose fixed value is taken for a secret.
	credentialName = regexp.MustCompile(`(?i)(key|token|secret|password|sig|signature)$`)
)

// NamesCredential tells whether a name, such as api_key, is that of a secret.
func NamesCredential(name string) bool { return credentialName.MatchString(name) }

// isPlainHeader tells whether the text that the config has typed in a header is known to be no secret.
func isPlainHeader(name string) bool {
	return plainHeaders[http.CanonicalHeaderKey(name)] || idempotencyName.MatchString(name)
}

// hide removes the task's secrets from text that an API or the network wrote.
func (t *Task) hide(text string) string {
	secrets := redact.Secrets{}
	for name := range t.Headers {
		if isPlainHeader(name) {
			continue
		}
		for _, p := range t.headerPieces(name) {
			label := "[" + name + "]"
			secrets[p.text], secrets[strings.Trim(lastWord(p.text), ":;,")] = label, label
		}
	}
	t.URL.addCredentials(secrets, NamesCredential)
	if t.Template != nil {
		t.Template.addCredentials(secrets, NamesCredential)
	}
	for secret, label := range t.Secrets {
		t.URL.addVariable(secrets, secret, label, "")
		if t.URL.hostHasMember() {
			for _, member := range t.Pool() {
				t.URL.addVariable(secrets, writtenMember.ReplaceAllLiteralString(secret, member), label, member)
			}
		}
	}
	for _, live := range t.LiveHeaders {
		live.addSecrets(secrets)
	}
	if t.OAuth2 != nil {
		t.OAuth2.addSecrets(secrets)
	}
	t.addSigningSecrets(secrets)
	maps.Copy(secrets, t.Secrets)
	maps.Copy(secrets, t.rowSecrets)
	return secrets.Hide(text)
}

// addVariable adds a variable's text as a request holds it: with its placeholders filled, and without the space around a URL.
func (u URL) addVariable(secrets redact.Secrets, text, label, member string) {
	for _, fixed := range placeholder.Split(text, -1) {
		fixed = strings.TrimSpace(fixed)
		addURLForms(secrets, fixed, label)
		// One variable may hold a whole URL, of which an error names a piece.
		if whole, err := url.Parse(fixed); err == nil && whole.Host != "" && whole.Hostname() == u.hostname(member) {
			secrets[whole.Hostname()], secrets[whole.Path], secrets[whole.EscapedPath()], secrets[whole.RawQuery] = label, label, label, label
		}
	}
}

// addURLForms adds text as it was written, as a URL holds it, and as the API reads it.
func addURLForms(secrets redact.Secrets, text, label string) {
	inPath, _ := url.PathUnescape(text) // empty if the text is not escaped
	inQuery, _ := url.QueryUnescape(text)
	secrets[text], secrets[escapeText(text)], secrets[inPath], secrets[inQuery] = label, label, label, label
}

// addCredentials adds the URL's password and keys, which may be typed in the config or be part of a variable.
func (u URL) addCredentials(secrets redact.Secrets, isCredential func(name string) bool) {
	if origin, err := url.Parse(u.origin(values{})); err == nil && origin.User != nil {
		password, _ := origin.User.Password()
		secrets[password] = redacted
		secrets[base64.StdEncoding.EncodeToString([]byte(origin.User.Username()+":"+password))] = redacted
	}
	for _, part := range u.parts {
		for parameter := range strings.FieldsFuncSeq(part.text, func(r rune) bool { return r == '?' || r == '&' }) {
			if name, value, _ := strings.Cut(parameter, "="); part.inQuery && isCredential(name) {
				addURLForms(secrets, value, "["+name+"]")
			}
		}
	}
}

// lastWord gives the token after "Bearer".
func lastWord(value string) string { return value[strings.LastIndexByte(value, ' ')+1:] }

// withoutSecrets keeps only an error's text, less the URL that net/http adds.
func (t *Task) withoutSecrets(err error) error {
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	return errors.New(redact.Printable(t.hide(err.Error())))
}
