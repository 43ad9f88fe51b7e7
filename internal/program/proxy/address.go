package proxy

import (
	"cmp"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// escapedPath gives the path as it was sent. EscapedPath would encode one with a bare | or { afresh, and lose its %2F.
func escapedPath(u *url.URL) string {
	if u.RawPath == "" {
		return u.EscapedPath()
	}
	return notInPath.ReplaceAllStringFunc(u.RawPath, url.PathEscape)
}

var (
	notInPath = regexp.MustCompile(`[^\w\-.~!$&'()*+,;=:@/%\[\]]`)
	escape    = regexp.MustCompile(`%[0-9A-Fa-f]{2}`)
)

// decodeOnce leaves a % that starts no escape as it is.
func decodeOnce(text string) string {
	if decoded, err := url.PathUnescape(text); err == nil {
		return decoded
	}
	return escape.ReplaceAllStringFunc(text, decodeOnce)
}

// leavesBase tells whether any server could read a segment of an escaped path as "..". Some decode
// more than once, take a backslash for a slash, or ignore what follows a semicolon.
func leavesBase(path string) bool {
	path = decodeOnce(decodeOnce(decodeOnce(path)))
	for segment := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' || r == '\\' }) {
		if rest, found := strings.CutPrefix(segment, ".."); found && (rest == "" || rest[0] <= ' ' || strings.IndexByte(";?#", rest[0]) >= 0) {
			return true
		}
	}
	return false
}

// target gives the address of the call under base.
func (c *call) target(base *url.URL) *url.URL {
	u := &url.URL{Scheme: base.Scheme, Host: base.Host, RawPath: base.EscapedPath()}
	if c.path != "" {
		u.RawPath = strings.TrimSuffix(u.RawPath, "/") + c.path
	}
	u.Path, _ = url.PathUnescape(u.RawPath) // both parts have been parsed
	u.RawQuery = c.clientsQuery(c.query, base)
	if u.RawQuery != "" && base.RawQuery != "" {
		u.RawQuery += "&"
	}
	u.RawQuery += base.RawQuery
	return u
}

// clientsQuery leaves out the parameters that base sets, and those that hold Sluice's token.
func (c *call) clientsQuery(query string, base *url.URL) string {
	if query == "" {
		return ""
	}
	configured := base.Query()
	return strings.Join(slices.DeleteFunc(strings.Split(query, "&"), func(parameter string) bool {
		name, _, _ := strings.Cut(parameter, "=")
		return configured.Has(decodeOnce(name)) || c.hasToken(parameter) || c.hasToken(decodeOnce(parameter)) ||
			c.hasToken(decodeOnce(strings.ReplaceAll(parameter, "+", " ")))
	}), "&")
}

// throughProxy gives the path at which the proxy serves an address of the API, if it does.
func (c *call) throughProxy(u *url.URL) (path string, served bool) {
	base := c.to.URL
	rest, under := strings.CutPrefix(escapedPath(u), strings.TrimSuffix(base.EscapedPath(), "/"))
	if !under || rest != "" && rest[0] != '/' || origin(u) != origin(base) {
		return "", false
	}
	tail := url.URL{RawQuery: c.clientsQuery(u.RawQuery, base), Fragment: u.Fragment}
	return Prefix + c.name + rest + tail.String(), true
}

func origin(u *url.URL) string {
	port := "80"
	if u.Scheme == "https" {
		port = "443"
	}
	return u.Scheme + " " + strings.ToLower(u.Hostname()) + " " + cmp.Or(u.Port(), port)
}
