package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const byShop = "lookup: {file: shops.csv, by: shop}, "

// besideShops writes a config and its lookup file to a folder that is not the current one.
func besideShops(t *testing.T, config, shops string) (path string) {
	dir := t.TempDir()
	for name, text := range map[string]string{"c.yaml": config, "shops.csv": shops} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return filepath.Join(dir, "c.yaml")
}

func TestALookupThatCannotWorkIsRefusedAndNoCellIsShown(t *testing.T) {
	const host, header = byShop + "url: 'https://{{lookup.a}}/'", byShop + "headers: {X-Token: '{{lookup.a}}'}"
	const onlyHost = `shops.csv: line 2: column "a" may hold only a host's name and port`
	for _, c := range []struct{ settings, cell, want string }{
		{host, "hunter.test/path", onlyHost},
		{host, "https://hunter.test", onlyHost},
		{host, "user@hunter.test", onlyHost},
		{host, "hunter.test?", onlyHost},
		{host, "hunter.test#", onlyHost},
		{host, `hunter.test\x`, onlyHost},
		{host, "hunter%2e.test", onlyHost},
		{host, "hunter.test:99999", `line 2: column "a" does not give the url a valid host and port`},
		{byShop + "url: 'https://{{lookup.a}}.shop.test/'", "hunter.test:", "valid host and port"},
		{byShop + "url: 'https://api.test/{{lookup.a}}/x'", "..", `line 2: column "a" cannot stand where the url has it`},
		{header, "\"hunter\nX-Admin: 1\"", `line 2: column "a" is too long for the header X-Token, or holds a line break`},
		{byShop + "sign: '{{lookup.a}}'", "hunter", `line 2: column "a": the secret must be whsec_`},
		{byShop + "headers: {X-Token: '{{lookup.b}}'}", "hunter", `line 1: the header has no column "b"`},
		{byShop + "url: 'https://{{shop}}/{{lookup.a}}'", "hunter", "not in the host"},
		{byShop + "url: 'https://{{lookup.a}}@api.test/'", "hunter", "not in the host"},
		{byShop + "headers: {Host: '{{lookup.a}}{{shop}}'}", "hunter", "a payload never chooses the host"},
		{byShop + "headers: {Idempotency-Key: '{{lookup.a}}'}", "hunter", "is the same for every task"},
		{byShop + "body: {a: '{{lookup.a}}'}", "hunter", "not in the body"},
		{byShop + "method: GET", "hunter", "tasks.t.lookup: is not used"},
		{"url: 'https://{{lookup.a}}/'", "hunter", "the task has no lookup"},
		{strings.Replace(host, "shops.csv", "none.csv", 1), "hunter", "none.csv: no such file"},
		{strings.Replace(host, "by: shop", "by: task.key", 1), "hunter", "none of the task's limits has any_of"},
		{strings.Replace(host, "by: shop", "by: task.key", 1) + ", limits: {name: l, any_of: [acme, west]}", "hunter", `shops.csv has no row for "west"`},
	} {
		_, err := Load(besideShops(t, configWithTask(c.settings), "shop,a\nacme,"+c.cell+"\n"))
		if got := fmt.Sprint(err); !strings.Contains(got, c.want) || strings.Contains(got, "hunter") {
			t.Errorf("%s with %q: got %s, want %q", c.settings, c.cell, got, c.want)
		}
	}
}

const twoLookups = `
tasks:
  get: {method: GET, url: 'https://{{lookup.host}}/{{lookup.account}}', headers: {X-Token: '{{ lookup.token }}'}, lookup: {file: shops.csv, by: shop}}
  put: {url: 'https://api.test:{{lookup.account}}/', lookup: {file: ./shops.csv, by: shop}}
`

func TestALineIsKnownByItsRowsKeyAndNotByItsCells(t *testing.T) {
	identity := func(shops, payload string) string {
		c, err := Load(besideShops(t, twoLookups, "shop,host,account,token\n"+shops))
		if err != nil {
			t.Fatal(err)
		}
		equal(t, len(c.Lookups), 1)
		return fmt.Sprint(c.Tasks["get"].Identifier().Of([]byte(payload)))
	}
	first := identity("7,a.test,1,one\n", `{"shop":7}`)
	equal(t, identity("7,b.test,2,two\n", `{"shop":"7"}`), first)
	equal(t, identity("", `{"shop":7}`), first)
	if identity("8,a.test,1,one\n", `{"shop":8}`) == first {
		t.Error("two tenants' lines are one")
	}
}

func TestACommandThatCallsNoAPIChecksPayloadsWithoutTheLookupFile(t *testing.T) {
	c, err := LoadWithoutSecrets(besideShops(t, twoLookups, ""))
	if err != nil {
		t.Fatal(err)
	}
	task := c.Tasks["get"]
	equal(t, task.Paths(), []string{"shop"})
	_, err = task.Check([]byte(`{"lookup":{"host":"mine.test"}}`))
	equal(t, fmt.Sprint(err), `lookup: field "shop" is missing`)
	preview, err := task.Preview([]byte(`{"shop":1,"lookup":{"host":"mine.test"}}`))
	equal(t, fmt.Sprint(preview, err), "GET https://lookup.host/lookup.account\nX-Token: [redacted]<nil>")
}

func TestATaskWithALookupHasALimitForEachTenant(t *testing.T) {
	for limits, want := range map[string]string{
		"[]":                     "lookup:t acme;",
		"{name: l, key: region}": "lookup:t acme;l eu;",
		"{name: l, key: shop}":   "l acme;",
	} {
		c, err := LoadWithoutSecrets(besideShops(t, configWithTask(byShop+"url: 'https://{{lookup.host}}', limits: "+limits), ""))
		if err != nil {
			t.Fatal(err)
		}
		needs, err := c.Tasks["t"].Check([]byte(`{"shop":"acme","region":"eu"}`))
		equal(t, err, nil)
		got := ""
		for _, need := range needs {
			got += need.Limit + " " + need.Key + ";"
		}
		equal(t, got, want)
	}
}
