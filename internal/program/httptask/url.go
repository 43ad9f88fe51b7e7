package httptask

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// maxURLBytes bounds a filled URL. Servers refuse far shorter ones.
const maxURLBytes = 64 << 10

// A URL is an address whose path and query may hold {{field}} placeholders, and whose host may hold a pool's member and a lookup's cells.
// Whatever a payload holds, filling it changes neither the scheme, the host,
// the number of path segments nor the number of query parameters.
type URL struct {
	scheme, user string // with their :// and @
	host         []piece
	parts        []urlPart
}

// origin gives scheme://user@host, with anyMember for whatever v lacks.
func (u URL) origin(v values) string {
	origin := u.scheme + u.user
	for _, p := range u.host {
		origin += p.text
		if column, found := p.column(); found {
			origin += cmp.Or(v.row[column], anyMember)
		} else if p.path != "" {
			origin += cmp.Or(v.member, anyMember)
		}
	}
	return origin
}

func (u URL) hostHasMember() bool {
	return slices.ContainsFunc(u.host, func(p piece) bool { return p.path == memberPath })
}

func (u URL) hostHasColumn() bool { return len(columnsOf(u.host)) > 0 }

func (u URL) hasValidHost(v values) bool {
	origin, err := url.Parse(u.origin(v))
	if err != nil || origin.Hostname() == "" {
		return false
	}
	_, err = strconv.ParseUint(cmp.Or(origin.Port(), "0"), 10, 16)
	return err == nil
}

// isHostText tells whether text stays within a URL's host and port.
func isHostText(text string) bool {
	return text != "" && strings.Trim(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.:[]-") == ""
}

func (u URL) hostname(member string) string {
	origin, err := url.Parse(u.origin(values{member: member}))
	if err != nil {
		return ""
	}
	return origin.Hostname()
}

// A urlPart is a piece whose text is escaped.
type urlPart struct {
	piece
	inQuery bool
}

// ParseURL reads a template. Its errors never quote it, as it may hold secrets.
func ParseURL(template string) (URL, error) {
	scheme, rest, _ := strings.Cut(template, "://")
	if scheme = strings.ToLower(scheme); scheme != "http" && scheme != "https" {
		return URL{}, errors.New("must start with http:// or https://")
	}
	end := strings.IndexAny(rest, "/?#")
	if end < 0 {
		end = len(rest)
	}
	start := strings.LastIndexByte(rest[:end], '@') + 1
	host, err := parsePieces(rest[start:end])
	u := URL{scheme: scheme + "://", user: rest[:start], host: host}
	fromPayload := func(p piece) bool {
		return p.number || p.path != "" && p.path != memberPath && !strings.HasPrefix(p.path, lookupPrefix)
	}
	if err != nil || strings.Contains(u.user, "{{") || slices.ContainsFunc(host, fromPayload) {
		return URL{}, errors.New("a placeholder may stand in the path or the query, not in the host, which takes only a pool's " + memberPlaceholder + " and a lookup's {{lookup.COLUMN}}")
	}
	if u.hostname(anyMember) == "" {
		return URL{}, errors.New("the host or the port is not valid")
	}
	u.parts, err = parseParts(rest[end:])
	return u, err
}

func parseParts(rest string) ([]urlPart, error) {
	pieces, err := parsePieces(rest)
	if err != nil {
		return nil, err
	}
	var parts []urlPart
	inQuery := false
	for _, p := range pieces {
		if strings.Contains(p.text, "#") {
			return nil, errors.New("a fragment is never sent; write %23 for a # in the path or the query")
		}
		if _, err := url.PathUnescape(p.text); err != nil {
			return nil, errors.New("a % must be followed by two hex digits; write %25 for the sign itself")
		}
		inQuery = inQuery || strings.Contains(p.text, "?")
		p.text = escapeText(p.text)
		parts = append(parts, urlPart{piece: p, inQuery: inQuery})
	}
	return parts, nil
}

// escapeText encodes what a URL cannot hold. If it held one such byte, net/url
// would encode the path afresh, and a field's %2F would turn into a slash.
func escapeText(text string) string {
	var out strings.Builder
	for _, b := range []byte(text) {
		if b <= ' ' || b > '~' || strings.IndexByte("\"<>\\^`{|}", b) >= 0 {
			fmt.Fprintf(&out, "%%%02X", b)
		} else {
			out.WriteByte(b)
		}
	}
	return out.String()
}

// fill returns the address for one call.
func (u URL) fill(v values) (string, error) {
	var out strings.Builder
	out.WriteString(u.origin(v))
	for _, part := range u.parts {
		out.WriteString(part.text)
		if part.path == "" {
			continue
		}
		value, err := part.fill(v)
		if err != nil {
			return "", err
		}
		out.WriteString(value)
		if out.Len() > maxURLBytes {
			return "", fmt.Errorf("field %q makes the URL longer than %d bytes", part.path, maxURLBytes)
		}
	}
	return out.String(), nil
}

// fill gives the placeholder's value, escaped.
func (p urlPart) fill(v values) (string, error) {
	value, err := p.fillText(v)
	if err != nil {
		return "", err
	}
	if !p.inQuery && (value == "" || value == "." || value == "..") {
		return "", fmt.Errorf("field %q is %q, which would lead to another path", p.path, value)
	}
	// The stricter query escaping suits a path too, once a space is %20.
	return strings.ReplaceAll(url.QueryEscape(value), "+", "%20"), nil
}
