package config

import (
	"net/url"
	"strings"

	"github.com/sluice/sluice/internal/program/httptask"
	"github.com/sluice/sluice/internal/program/schema"
)

// readOAuth2 reads the oauth2 of a task that has its headers. Tasks with the same settings get the same value.
func (c *Config) readOAuth2(v value, task *httptask.Task) *httptask.OAuth2 {
	if !v.present() {
		return nil
	}
	f := v.fields(schema.OAuth2)
	auth := &httptask.OAuth2{
		TokenURL:     strings.TrimSpace(f["token_url"].required().secretText(task.Secrets)),
		ClientID:     readCredential(f["client_id"].required(), task),
		ClientSecret: readCredential(f["client_secret"], task),
		RefreshToken: readCredential(f["refresh_token"], task),
	}
	for _, scope := range f["scopes"].list() {
		auth.Scopes = append(auth.Scopes, scope.word(""))
	}
	if !isFixedURL(auth.TokenURL) && !f["token_url"].hasStandIn() {
		f["token_url"].fail("must be an http:// or https:// URL with no placeholder")
	}
	if !f["refresh_token"].present() && !f["client_secret"].present() {
		f["client_secret"].fail("is required, unless there is a refresh_token")
	}
	if f["refresh_token"].present() && f["scopes"].present() {
		f["scopes"].fail("has no effect with a refresh_token, which keeps the scopes that it was granted")
	}
	if _, set := task.Headers["Authorization"]; set {
		v.fail("sets the Authorization header, so take that out of headers")
	}
	for _, other := range c.Tasks {
		if other.OAuth2 != nil && other.OAuth2.SameGrant(auth) {
			return other.OAuth2
		}
	}
	return auth
}

func isFixedURL(text string) bool {
	u, err := url.Parse(text)
	return err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Hostname() != "" && !strings.Contains(text, "{{")
}

func readCredential(v value, task *httptask.Task) httptask.LiveText {
	text := v.liveText(task.Secrets)
	if v.present() && text.Read() == "" && !v.mayLackSecrets {
		v.fail("is empty")
	}
	return text
}
