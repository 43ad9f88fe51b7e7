package httptask

import (
	"encoding/json"
	"net/url"
	"strings"
	"testing"
)

func TestURLIsFilledAndEscaped(t *testing.T) {
	const payload = `{"id":9007199254740993,"user":{"name":"a/b c?d#e&f=g+é"},"to":["x","y"],"on":true}`
	for template, want := range map[string]string{
		"https://h":                           "https://h",
		"HTTP://u:p@h:8080/a%2Fb?x=1":         "http://u:p@h:8080/a%2Fb?x=1",
		"https://h/{{id}}/{{ to.# }}":         "https://h/9007199254740993/2",
		"https://h?on={{on}}":                 "https://h?on=true",
		"https://h/é x/{{user.name}}":         "https://h/%C3%A9%20x/a%2Fb%20c%3Fd%23e%26f%3Dg%2B%C3%A9",
		"https://h/?q={{user.name}}&{{to.1}}": "https://h/?q=a%2Fb%20c%3Fd%23e%26f%3Dg%2B%C3%A9&y",
	} {
		u, err := ParseURL(template)
		if err != nil {
			t.Fatalf("%s: %v", template, err)
		}
		if got, err := u.fill(values{payload: []byte(payload)}); got != want {
			t.Errorf("%s: got %s (%v), want %s", template, got, err, want)
		}
	}
}

func TestBadTemplatesAreRefusedWithoutBeingQuoted(t *testing.T) {
	for template, want := range map[string]string{
		"h/secret":                  "http://",
		"ftp://h/secret":            "http://",
		"{{scheme}}://h/secret":     "http://",
		"https://{{host}}/secret":   "not in the host",
		"https://h{{rest}}/secret":  "not in the host",
		"https://h:{{port}}/secret": "not in the host",
		"https://u:secret/x@h/":     "host or the port",
		"https:///secret":           "host or the port",
		"https://h/secret/{{id":     "{{field}}",
		"https://h/secret/{{}}":     "{{field}}",
		"https://h/secret#{{id}}":   "fragment",
		"https://h/secret%{{id}}":   "hex digits",
	} {
		_, err := ParseURL(template)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v, want %q", template, err, want)
		}
	}
}

func TestValuesThatCannotFillAPath(t *testing.T) {
	u, err := ParseURL("https://h/users/{{id}}/mail")
	if err != nil {
		t.Fatal(err)
	}
	for _, value := range []string{`".."`, `"."`, `""`, `null`, `{}`, `[1]`, `"` + strings.Repeat("x", maxURLBytes) + `"`} {
		if got, err := u.fill(values{payload: []byte(`{"id":` + value + `}`)}); err == nil || !strings.Contains(err.Error(), `field "id"`) {
			t.Errorf("%.20s: got %.50q, %v", value, got, err)
		}
	}
}

// shape is what no payload may change about a URL, as it goes on the wire.
type shape struct {
	scheme, host, user, fragment string
	segments, dotSegments        int
	parameters, assignments      int
}

func shapeOf(t *testing.T, address string) shape {
	u, err := url.Parse(address)
	if err != nil {
		t.Fatalf("%q does not parse: %v", address, err)
	}
	s := shape{
		scheme: u.Scheme, host: u.Host, user: u.User.String(), fragment: u.Fragment,
		parameters: strings.Count(u.RawQuery, "&"), assignments: strings.Count(u.RawQuery, "="),
	}
	for segment := range strings.SplitSeq(u.EscapedPath(), "/") {
		s.segments++
		if segment == "." || segment == ".." {
			s.dotSegments++
		}
	}
	return s
}

func FuzzURL(f *testing.F) {
	for _, template := range []string{
		"https://h/a/{{v}}/b?q={{v}}&r=1", "http://h?{{v}}", "https://u:p@h:1/{{v}}{{v}}", "https://h/.{{v}}",
		"https://h/é/{{v}}", "https://h/a|b/{{v}}", "https://h/[{{v}}]", "https://[::1]/{{{v}}}", "https://h/%2{{v}}",
	} {
		for _, value := range []string{"a/b", "..", ".", "../x", "@other", "//other", "a?b#c", "a&b=c", "%2e%2e", "\r\n", `\`, "{{v}}"} {
			f.Add(template, value)
		}
	}
	f.Fuzz(func(t *testing.T, template, value string) {
		u, err := ParseURL(template)
		if err != nil {
			return
		}
		payload, err := json.Marshal(map[string]string{"v": value})
		if err != nil {
			t.Fatal(err)
		}
		plain, plainErr := u.fill(values{payload: []byte(`{"v":"x"}`)})
		filled, err := u.fill(values{payload: payload})
		if plainErr != nil || err != nil {
			return
		}
		if got, want := shapeOf(t, filled), shapeOf(t, plain); got != want {
			t.Errorf("%q is %+v, but %q is %+v", filled, got, plain, want)
		}
	})
}
