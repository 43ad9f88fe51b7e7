// Package redact makes text from outside safe to show.
package redact

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Secrets maps each secret to the label that is shown in its place.
type Secrets map[string]string

// minSecretBytes spares values such as "1" or "v2", whose removal would garble
// a message and protect nothing.
const minSecretBytes = 4

// Hide replaces each secret in text, also in its quoted, JSON and URL-escaped forms.
func (s Secrets) Hide(text string) string {
	// Longest first, since one secret may begin with another.
	secrets := slices.SortedFunc(maps.Keys(s), func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	var pairs []string
	for _, secret := range secrets {
		if len(secret) < minSecretBytes {
			continue
		}
		for _, form := range Forms(secret) {
			pairs = append(pairs, form, s[secret])
		}
	}
	return strings.NewReplacer(pairs...).Replace(text)
}

// Forms gives a secret as it is, quoted, in JSON and URL-escaped, each form once.
func Forms(secret string) []string {
	inQuery := url.QueryEscape(secret)
	if inQuery == secret {
		return []string{secret}
	}
	quoted := strconv.Quote(secret)
	forms := append(jsonForms(secret), secret, quoted[1:len(quoted)-1], inQuery, url.PathEscape(secret), strings.ReplaceAll(inQuery, "+", "%20"))
	slices.Sort(forms)
	return slices.Compact(forms)
}

// jsonForms gives text as JSON encoders write it. They differ over HTML's signs and the slash.
func jsonForms(text string) (forms []string) {
	for _, escapeHTML := range []bool{true, false} {
		var out strings.Builder
		encoder := json.NewEncoder(&out)
		encoder.SetEscapeHTML(escapeHTML)
		_ = encoder.Encode(text) // a string always has a JSON form
		form := out.String()[1 : out.Len()-len("\"\n")]
		forms = append(forms, form, strings.ReplaceAll(form, "/", `\/`))
	}
	return forms
}

// Printable escapes control characters and invalid bytes, so that text stays
// on one line and cannot drive a terminal.
func Printable(text string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if r != utf8.RuneError && unicode.IsGraphic(r) {
			out.WriteString(text[:size])
		} else {
			quoted := strconv.Quote(text[:size])
			out.WriteString(quoted[1 : len(quoted)-1])
		}
		text = text[size:]
	}
	return out.String()
}
