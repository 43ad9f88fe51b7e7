package httptask

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/sluice/sluice/throttle"
)

// This file has what the proxy needs of a Task, whose calls it does not build but forwards.

// NewTransport gives a transport like that of the tasks' calls.
func NewTransport(idleConnections int) *http.Transport { return newTransport(idleConnections) }

// A Source gives the JSON text in which a path is to be found.
type Source func(path string) []byte

// NeedFrom gives what one call asks of the limit.
func (l Limit) NeedFrom(source Source) (need throttle.Need, err error) {
	need = throttle.Need{Limit: l.Name, AnyOf: l.AnyOf, Urgent: l.Urgent, Pushback: l.Pushback}
	if need.Key, err = l.key(source(l.Key)); err != nil {
		return need, fmt.Errorf("key of limit %q: %w", l.Name, err)
	}
	if need.Tier, err = l.tier(source(l.Tier)); err != nil {
		return need, fmt.Errorf("tier in limit %q: %w", l.Name, err)
	}
	if need.Cost, err = l.cost(source(l.Cost)); err != nil {
		return need, fmt.Errorf("cost for limit %q: %w", l.Name, err)
	}
	return need, nil
}

// A Destination is a task's url and headers, filled in.
type Destination struct {
	URL    *url.URL // with no user, who is in Header
	Header http.Header
	// Credentials are the values in them that are known to be secret.
	Credentials []string
}

// Destination fills in the url and the headers for a member of the task's pool, or for "" if it has none.
func (t *Task) Destination(member string) (d Destination, err error) {
	v := values{member: member}
	address, err := t.URL.fill(v)
	if err != nil {
		return d, fmt.Errorf("url: %w", err)
	}
	if d.URL, err = url.Parse(address); err != nil {
		return d, t.withoutSecrets(err)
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
	for secret, label := range t.Secrets {
		if NamesSecret(label) {
			found = append(found, secret)
		}
	}
	return found
}

// PossibleSecrets gives all else in a destination that may be secret. It is for errors, where hiding too much does no harm.
func (t *Task) PossibleSecrets(d Destination) (found []string) {
	for name := range d.Header {
		if !isPlainHeader(name) {
			found = append(found, lastWord(d.Header.Get(name)))
		}
	}
	for secret := range t.Secrets {
		found = append(found, secret)
	}
	return found
}

// Hide removes the task's secrets from text that the network wrote.
func (t *Task) Hide(text string) string { return t.hide(text) }
