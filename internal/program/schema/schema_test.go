package schema_test

import (
	"bytes"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v4"

	"github.com/sluice/sluice/internal/program/config"
	"github.com/sluice/sluice/internal/program/schema"
)

// compile also checks the schema against draft 7's own.
func compile(t *testing.T) *jsonschema.Schema {
	t.Helper()
	var written bytes.Buffer
	if err := schema.Write(&written); err != nil {
		t.Fatal(err)
	}
	document, err := jsonschema.UnmarshalJSON(&written)
	if err != nil {
		t.Fatal(err)
	}
	compiler := jsonschema.NewCompiler()
	if err := compiler.AddResource("sluice.json", document); err != nil {
		t.Fatal(err)
	}
	compiled, err := compiler.Compile("sluice.json")
	if err != nil {
		t.Fatal(err)
	}
	return compiled
}

func validate(t *testing.T, compiled *jsonschema.Schema, text string) error {
	t.Helper()
	var document any
	if err := yaml.Unmarshal([]byte(text), &document); err != nil {
		t.Fatalf("%v in\n%s", err, text)
	}
	return compiled.Validate(document)
}

// load gives each variable its own name as its value, less the V.
func load(text string) error {
	_, err := config.Parse("c.yaml", []byte(text), func(name string) (string, bool) { return strings.TrimPrefix(name, "V"), true })
	return err
}

var (
	fenced      = regexp.MustCompile("(?s)```ya?ml\r?\n(.*?)```")
	otherFormat = regexp.MustCompile(`(?m)^(groups|rule_files|scrape_configs|apiVersion|openapi):`) // Prometheus, Kubernetes and OpenAPI
)

// publishedConfigs finds the configs that users are shown, by where they stand.
func publishedConfigs(t *testing.T) map[string]string {
	root, configs := os.DirFS("../../.."), map[string]string{}
	read := func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".md" && filepath.Ext(path) != ".yaml" {
			return err
		}
		text, err := fs.ReadFile(root, path)
		if filepath.Ext(path) == ".yaml" {
			configs[path] = string(text)
		}
		for i, block := range fenced.FindAllSubmatch(text, -1) {
			configs[fmt.Sprintf("%s, block %d", path, i+1)] = string(block[1])
		}
		return err
	}
	for _, start := range []string{"README.md", "docs", "examples", "deploy", "internal/program/cli/demo.yaml"} {
		if err := fs.WalkDir(root, start, read); err != nil {
			t.Fatal(err)
		}
	}
	maps.DeleteFunc(configs, func(_, text string) bool { return otherFormat.MatchString(text) })
	return configs
}

func TestEveryPublishedConfigIsValid(t *testing.T) {
	compiled, configs := compile(t), publishedConfigs(t)
	for _, want := range []string{"README.md, block 1", "docs/config.md, block 1", "docs/recipes/llm.yaml", "deploy/sluice.yaml", "internal/program/cli/demo.yaml"} {
		if configs[want] == "" {
			t.Errorf("did not find %s", want)
		}
	}
	for name, text := range configs {
		if err := validate(t, compiled, text); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	t.Logf("%d configs", len(configs))
}

func TestMistakesAreRejected(t *testing.T) {
	compiled := compile(t)
	limit := func(settings string) string { return "limits: {a: {rate: 10/s, " + settings + "}}" }
	task := func(settings string) string {
		return "limits: {a: {rate: 1/s}}\ntasks: {t: {<<: {url: 'http://h', limits: a}, " + settings + "}}"
	}
	schedule := func(settings string) string { return task("") + "\nschedules: {s: {" + settings + "}}" }
	for _, text := range []string{
		"- a", "limts: {}", "prefix:", "concurrency: 0", "concurrency: 1.5", "concurrency: many", "concurrency: $SLOTS",
		"listen: 8080", "listen: localhost", "key_labels: 1", "log: {level: loud}", "log: json", "queues: [a, b]", "queues: {a: 0}",
		"redis:", "redis: localhost:6379", "redis: {password: a}", "redis: {url: 'redis://h', cluster: 'h:1'}", "redis: {cluster: []}",
		"redis: {sentinel: {addrs: 'h:1'}}", "redis: {url: 'redis://h', tls: maybe}", "redis: {url: 'redis://h', tls: }",
		"limits: [a]", "limits: {a: }", "limits: {a: {}}", "limits: {a: 10/s}", "limits: {a b: {rate: 1/s}}",
		"limits: {a: {rate: 10}}", "limits: {a: {rate: fast}}", "limits: {a: {rate: {window: fixed}}}",
		"limits: {a: {rate: [1/s, 2/2s, 3/3s, 4/4s, 5/5s, 6/6s, 7/7s, 8/8s, 9/9s]}}",
		limit("margin: 50"), limit("margin: '50'"), limit("window: leaky"), limit("adapt: maybe"), limit("mode: dry"),
		limit("reserve: 20"), limit("reserve: 0.2"), limit("weight: 2"), limit("tiers: {pro: {weight: 0}}"), limit("overrides: {k: {mode: observe}}"),
		"tasks: {t: }", "tasks: {t: {}}", "tasks: {t: {url: example.com}}", "tasks: {'t*': {url: 'http://h'}}",
		task("retries: -1"), task("timeout: 30"), task("headers: [a]"), task("headers: {A: {b: c}}"), task("body: "),
		task("limits: {key: tenant}"), task("limits: {name: a, cost: -1}"), task("limits: {name: a, cost: 1.5}"), task("limits: {name: a, cost: {plus: 1}}"),
		task("replies: [fail]"), task("replies: {status: 404}"), task("replies: {then: fail}"), task("replies: {status: 4xx, then: fail}"),
		task("replies: {status: 404, then: skip}"), task("oauth2: {token_url: 'http://h', client_id: me}"),
		task("expire: 10"), task("merge: [a, b]"), task("hours: {}"), task("hours: {timezone: UTC}"), task("hours: {from: 8}"),
		schedule("task: t"), schedule("cron: '@daily'"), schedule("cron: '@daily', task: t, missed: all"),
		schedule("cron: '@daily', task: t, payload: {}, file: f"),
	} {
		if load(text) == nil {
			t.Errorf("the loader accepts %q, so it is no mistake", text)
		}
		if validate(t, compiled, text) == nil {
			t.Errorf("the schema accepts %q", text)
		}
	}
}

// places holds small valid configs for each mapping that the schema defines.
// An entry put at the %s replaces one that << brings. Some keys need the
// company of others, so a mapping may have several configs.
var places = map[string][]string{
	"":          {"{<<: {redis: 'redis://h', token: 0123456789abcdef}, %s}"},
	"log":       {"log: {%s}"},
	"redis":     {"redis: {<<: {url: 'redis://h'}, %s}", "redis: {%s}"},
	"sentinel":  {"redis: {sentinel: {<<: {master: m, addrs: 'h:1'}, %s}}"},
	"tls":       {"redis: {url: 'redis://h', tls: {%s}}"},
	"limit":     {"limits: {a: {<<: {rate: 10/day, window: fixed, concurrency: 10}, %s}}", "limits: {a: {<<: {rate: 10/s, window: bucket}, %s}}"},
	"rate":      {"limits: {a: {rate: {<<: {rate: 10/day, window: fixed}, %s}}}", "limits: {a: {rate: {<<: {rate: 10/s, window: bucket}, %s}}}"},
	"override":  {"limits: {a: {rate: 10/s, tiers: {pro: {%s}}}}"},
	"task":      {"limits: {a: {rate: 1/s}}\ntasks: {t: {<<: {url: 'http://h', limits: a}, %s}}", "tasks: {t: {<<: {url: 'http://{{lookup.host}}'}, %s}}", "tasks: {a: {url: 'http://h'}, t: {url: 'http://h', %s}}"},
	"taskLimit": {"limits: {a: {rate: 1/s}}\ntasks: {t: {url: 'http://h', limits: {<<: {name: a}, %s}}}"},
	"estimate":  {"limits: {a: {rate: 1/s}}\ntasks: {t: {url: 'http://h', limits: {name: a, cost: {<<: {tokens: a}, %s}}}}"},
	"oauth2":    {"tasks: {t: {url: 'http://h', oauth2: {<<: {token_url: 'http://h', client_id: a, client_secret: b}, %s}}}"},
	"reply":     {"limits: {a: {rate: 1/s}}\ntasks: {t: {url: 'http://h', limits: a, replies: {<<: {field: a, then: wait}, %s}}}", "tasks: {t: {url: 'http://h', replies: {<<: {then: wait}, %s}}}"},
	"lookup":    {"tasks: {t: {url: 'http://h/{{lookup.host}}', lookup: {<<: {file: testdata/shops.csv, by: shop}, %s}}}"},
	"proxy": {
		"token: 0123456789abcdef\nlimits: {a: {rate: 1/s}}\nproxy: {p: {<<: {url: 'http://h', limits: a}, %s}}",
		"token: 0123456789abcdef\nproxy: {p: {<<: {url: 'http://{{lookup.host}}', limits: []}, %s}}",
	},
	"hours":    {"tasks: {t: {url: 'http://h', hours: {<<: {days: sat}, %s}}}"},
	"schedule": {"tasks: {a: {url: 'http://h'}}\nschedules: {s: {<<: {cron: '@daily', task: a}, %s}}", "tasks: {a: {url: 'http://h'}}\nschedules: {s: {<<: {cron: '@daily', task: a, file: f}, %s}}"},
}

// mappings gives the mappings with fixed keys, by their names in places.
func mappings(t *testing.T) map[string]schema.Node {
	found := map[string]schema.Node{"": schema.File}
	for name, definition := range schema.Document().Definitions {
		if definition.Properties != nil {
			found[name] = definition
		}
		if definition.Properties != nil && places[name] == nil {
			t.Fatalf("add a config for %q to places", name)
		}
	}
	return found
}

func TestEachKeyIsDescribedAndNoOtherIsAccepted(t *testing.T) {
	compiled := compile(t)
	for name, mapping := range mappings(t) {
		if text := fmt.Sprintf(places[name][0], "zzzzzzzz: 1"); load(text) == nil || validate(t, compiled, text) == nil {
			t.Errorf("%q: the loader or the schema accepts an unknown key", name)
		}
		for key, value := range mapping.Properties {
			if value.Description == "" {
				t.Errorf("%s.%s has no description", name, key)
			}
		}
	}
}

// spellings are tried under every key.
var spellings = []string{
	"null", "true", "Off", "' YES '", "0", "1", "200", "'+5'", "1_00", "0.5", "'2.5'", "1e2", "100000", "a", "[a]", "[]", "{}",
	"'${V200}'", "'${Von}'", "'${V5}s'", "'${V10}/day'", "'${V20}%'", "'${V:-http://h}'", "'${V:-redis://h}'", "'${V:-h:1}'", "'${V:-fixed}'",
	"'0'", "50ms", "1h30m", "3 days", "'+1.5 s'", ".5s", "500µs", "20%", "' 12.5 % '",
	"10/s", "'5,000 PER day'", "1_000 / 10m", ".5/s", "[10/day, {rate: 5/s, window: Bucket}]",
	"'h:1'", "':8080'", "['[::1]:1']", "'HTTPS://h/{{a}}'", "'REDISS://h'", "'unix:///s'", "UTC", "'@daily'",
	"Sliding", "BUCKET", "Input-Tokens", "Observe", "JSON", "Warn", "Done", "Latest", "Allow", "0123456789abcdef",
	"{a: 1}", "{a: {weight: 2}}", "{a: {concurrency: 1}}", "{a: {url: 'http://h'}}", "{tokens: a}", "{master: m, addrs: 'h:1'}",
	"{token_url: 'http://h', client_id: 1, refresh_token: b}", "{status: 404, then: done}",
	"8:30", "'24:00'", "Mon-Fri", "'{{zone}}'", "{from: '08:00'}", "whsec_c2l4dGVlbiBieXRlcyBhbmQgdGhlbiBzb21l",
	"testdata/shops.csv", "{file: testdata/shops.csv, by: a}",
}

func TestSchemaAcceptsWhatTheLoaderAccepts(t *testing.T) {
	compiled, accepted := compile(t), 0
	for name, mapping := range mappings(t) {
		for key, value := range mapping.Properties {
			before := accepted
			for _, place := range places[name] {
				for _, spelling := range slices.Concat(spellings, value.Choices) {
					text := fmt.Sprintf(place, key+": "+spelling)
					if load(text) != nil {
						continue
					}
					accepted++
					if err := validate(t, compiled, text); err != nil {
						t.Errorf("%s\n%v", text, err)
					}
				}
			}
			if namesAFile := name == "tls" && key != "server_name"; accepted == before && !namesAFile {
				t.Errorf("%s.%s: the loader accepts none of the spellings; add one", name, key)
			}
		}
	}
	t.Logf("%d configs", accepted)
}
