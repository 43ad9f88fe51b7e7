package httptask

import (
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// This file has what the proxy needs of a Task, whose calls it does not build but forwards.

// Placeholders lists what the url and the headers would take from a payload or its task.
func (t *Task) Placeholders() (paths []string) {
	for _, part := range t.URL.parts {
		paths = append(paths, part.path)
	}
	for _, name := range slices.Sorted(maps.Keys(t.Headers)) {
		for _, p := range t.headerPieces(name) {
			paths = append(paths, p.path)
		}
	}
	return slices.DeleteFunc(paths, func(path string) bool { return !t.isField(path) })
}

// A Destination is a task's url and headers, filled in.
type Destination struct {
	URL    *url.URL // with no user, who is in Header
	Header http.Header
	// Credentials are the values in them that are known to be secret.
	Credentials []string

	task   *Task
	values values
}

// Destination fills in the url and the headers for a member of the task's pool, or for "" if it has none.
// A lookup's key comes from source.
func (t *Task) Destination(member string, source Source) (d Destination, err error) {
	v := values{member: member, hasLookup: t.Lookup != nil}
	if v.hasLookup {
		v.payload = source(t.Lookup.By)
	}
	if v.row, err = t.rowFor(v); err != nil {
		return d, err
	}
	d.task, d.values = t, v
	address, err := t.URL.fill(v)
	if err != nil {
		return d, fmt.Errorf("url: %w", err)
	}
	if d.URL, err = url.Parse(address); err != nil {
		return d, t.withRow(v).withoutSecrets(err)
	}
	if d.Header, err = t.fillHeaders(v); err != nil {
		return d, err
	}
	if user := d.URL.User; user != nil && d.Header.Get("Authorization") == "" {
		password, _ := user.Password()
		d.Header.Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	d.URL.User = nil
	d.Credentials = t.credentialsIn(d)
	return d, nil
}

func (t *Task) credentialsIn(d Destination) (found []string) {
	for name := range d.Header {
		if value := d.Header.Get(name); t.LiveHeaders[name] != nil || NamesSecret(name) {
			found = append(found, lastWord(value))
			if encoded, isBasic := strings.CutPrefix(value, "Basic "); isBasic {
				pair, _ := base64.StdEncoding.DecodeString(encoded)
				user, password, _ := strings.Cut(string(pair), ":")
				if len(password) < len(user) && !strings.Contains(user, "@") { // some APIs take their key as the user
					found = append(found, user)
				}
				found = append(found, password)
			}
		}
	}
	for name, values := range d.URL.Query() {
		if NamesCredential(name) {
			found = append(found, values...)
		}
	}
	for column, cell := range d.values.row {
		if NamesSecret(column) {
			found = append(found, lastWord(cell))
		}
	}
	for secret, label := range t.Secrets {
		if NamesSecret(label) {
			found = append(found, secret)
		}
	}
	return found
}

// PossibleSecrets gives all else in a destination that may be secret. It is for errors, where hiding too much does no harm.
func (d Destination) PossibleSecrets() (found []string) {
	for name := range d.Header {
		if !isPlainHeader(name) {
			found = append(found, lastWord(d.Header.Get(name)))
		}
	}
	return slices.Concat(found, slices.Collect(maps.Keys(d.task.Secrets)), slices.Collect(maps.Values(d.values.row)))
}

// Hide removes the task's secrets from text that the network wrote.
func (d Destination) Hide(text string) string { return d.task.withRow(d.values).hide(text) }
