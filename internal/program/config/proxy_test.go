package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/program/httptask"
)

func configWithProxy(settings string) string {
	return "token: 0123456789abcdef\nlimits: {a: {rate: 1/s}}\nproxy: {p: {<<: {url: 'http://h', limits: a}, " + settings + "}}"
}

func TestAProxyReadsHeadersAndTheBody(t *testing.T) {
	route := mustParse(t, configWithProxy("limits: {name: a, key: header:X-Tenant, cost: n, urgent: true}")).Proxies["p"]
	equal(t, route.Limits, []httptask.Limit{{Name: "a", Key: "header:X-Tenant", Cost: "n", Urgent: true}})
	equal(t, route.MaxWait, 30*time.Second)
}

func TestAProxyThatCannotWorkIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		"proxy: {p: {url: 'http://h', limits: []}}":                         "proxy: needs token too",
		"token: 0123456789abcdef\nproxy: {p: {url: 'http://h'}}":            "proxy.p.limits: is required",
		strings.Replace(configWithProxy("max_wait: 1s"), "p:", "a/b:", 1):   "part of its URL",
		configWithProxy("limits: b"):                                        `no limit "b"`,
		configWithProxy("url: 'http://h/{{id}}'"):                           "no payload to fill {{id}}",
		configWithProxy("headers: {X-Id: '{{task.id}}'}"):                   "no payload to fill {{task.id}}",
		configWithProxy("url: 'http://{{task.key}}.example'"):               "any_of",
		configWithProxy("headers: {accept-encoding: br}"):                   "set by the proxy",
		configWithProxy("limits: {name: a, key: 'header:authorization'}"):   "carries Sluice's token",
		configWithProxy("limits: {name: a, key: 'header: X'}"):              "does not name a header",
		configWithProxy("limits: {name: a, cost: {tokens: 'header:X'}}"):    "reads only the body",
		configWithProxy("limits: {name: a, settle: 'header:X-Used-Count'}"): "reads only the reply's body",
	} {
		if _, err := Parse("c.yaml", []byte(text), os.LookupEnv); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s\ngave %v, want %q", text, err, want)
		}
	}
}

func TestALookupGivesAProxyTheRowOfItsMemberOrItsTenant(t *testing.T) {
	dir := t.TempDir()
	equal(t, os.WriteFile(filepath.Join(dir, "rows.csv"), []byte("name,host,token\neast,e.test,key-of-east\nwest,w.test,key-of-west\n"), 0o600), nil)
	for settings, limits := range map[string]int{
		"lookup: {file: rows.csv, by: task.key}, limits: {name: a, any_of: [east, west]}": 1,
		"lookup: {file: rows.csv, by: shop}":                                              2, // and one that keeps the tenants apart
	} {
		text := configWithProxy("url: 'https://{{lookup.host}}/v1', headers: {X-Shop: '{{lookup.token}}'}, " + settings)
		c, err := Parse(filepath.Join(dir, "c.yaml"), []byte(text), os.LookupEnv)
		if err != nil {
			t.Fatal(err)
		}
		to, err := c.Proxies["p"].Destination("west", func(string) []byte { return []byte(`{"shop":"west"}`) })
		equal(t, err, nil)
		equal(t, fmt.Sprint(to.URL, to.Header, to.Credentials), "https://w.test/v1 map[X-Shop:[key-of-west]] [key-of-west]")
		equal(t, len(c.Proxies["p"].Limits), limits)
	}
}
