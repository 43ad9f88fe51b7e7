package main

import (
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/sluice/sluice/internal/testkit/mockapi"
)

type alertRule struct {
	Alert, Expr string
	Annotations map[string]string `yaml:",omitempty"`
}

type ruleGroup struct {
	Name  string
	Rules []alertRule
}

type ruleFile struct{ Groups []ruleGroup }

func alertRules(t *testing.T) (rules []alertRule) {
	for _, group := range deployYAML[ruleFile](t, "alerts.yaml").Groups {
		rules = append(rules, group.Rules...)
	}
	return rules
}

// dashboardRules gives each of Grafana's queries as a rule, with its legend as an annotation.
func dashboardRules(t *testing.T) (rules []alertRule) {
	type target struct{ Expr, LegendFormat string }
	dashboard := decode[struct {
		Panels     []struct{ Targets []target }
		Templating struct{ List []struct{ Query string } }
	}](t, deployFile(t, "grafana.json"))
	var targets []target
	for _, panel := range dashboard.Panels {
		targets = append(targets, panel.Targets...)
	}
	labelValues := regexp.MustCompile(`^label_values\((.*), (\w+)\)$`)
	for _, variable := range dashboard.Templating.List {
		if match := labelValues.FindStringSubmatch(variable.Query); match != nil {
			targets = append(targets, target{match[1], "{{" + match[2] + "}}"})
		}
	}
	fill := strings.NewReplacer("$__rate_interval", "5m", "$__range", "3h", "{{", "{{ $labels.")
	for i, target := range targets {
		rules = append(rules, alertRule{fmt.Sprint("Query", i), fill.Replace(target.Expr), map[string]string{"legend": fill.Replace(target.LegendFormat)}})
	}
	if len(rules) == 0 {
		t.Fatal("the dashboard has no queries")
	}
	return rules
}

func TestAlertsFireWhenTheyShould(t *testing.T) {
	t.Parallel()
	cases := deployFile(t, "alerts_test.yaml")
	for _, rule := range alertRules(t) {
		if !strings.Contains(cases, rule.Alert) {
			t.Errorf("alerts_test.yaml has no case for %s", rule.Alert)
		}
	}
	runTool(t, "promtool", "check", "rules", filepath.Join(deployDir, "alerts.yaml"))
	runTool(t, "promtool", "test", "rules", filepath.Join(deployDir, "alerts_test.yaml"))
}

func TestGrafanasQueriesParse(t *testing.T) {
	s := newSite(t, "", nil)
	rules, err := yaml.Marshal(ruleFile{[]ruleGroup{{"dashboard", dashboardRules(t)}}})
	if err != nil {
		t.Fatal(err)
	}
	s.write("rules.yaml", string(rules))
	runTool(t, "promtool", "check", "rules", filepath.Join(s.dir, "rules.yaml"))
}

func TestAWorkerExportsAllThatAlertsAndGrafanaName(t *testing.T) {
	api := mockapi.New(mockapi.Config{Window: mockapi.Sliding, Count: 2, Per: time.Second})
	routes := http.NewServeMux()
	routes.Handle("/limited", api)
	routes.HandleFunc("/fine", func(http.ResponseWriter, *http.Request) {})
	routes.HandleFunc("/broken", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) })
	s := newSite(t, shared+`
concurrency: 2
listen: 127.0.0.1:0
limits: {api: {rate: 50/s}, other: {rate: 20/s}}
tasks:
  call: {url: '${API}/limited?id={{id}}', limits: api}
  fine: {url: '${API}/fine', limits: other}
  fails: {url: '${API}/broken', limits: other}
schedules: {broken: {cron: '@every 1s', task: call, file: missing.jsonl}}`, routes)
	s.pipe(numbered(500), "enqueue --task call -").exits(0)
	s.pipe(numbered(100), "enqueue --task fails -").exits(0)
	s.pipe(numbered(20), "enqueue --task fine -").exits(0)
	p, rules := s.start("run"), slices.Concat(alertRules(t), dashboardRules(t))
	var missing []string
	defer func() {
		for _, what := range missing {
			t.Error("not exported:", what)
		}
	}()
	s.await("every metric and label", func() bool {
		time.Sleep(200 * time.Millisecond) // a scrape is not cheap
		exported := strings.Split(s.get(p, "/metrics"), "\n")
		missing = nil
		for _, rule := range rules {
			missing = append(missing, notExported(rule, exported)...)
		}
		return missing == nil
	})
}

var (
	grouping   = regexp.MustCompile(`\bby \(([^)]*)\)`)
	templated  = regexp.MustCompile(`\$labels\.(\w+)`)
	selector   = regexp.MustCompile(`(\w+)(?:\{([^}]*)\})?(\(?)`)
	matcher    = regexp.MustCompile(`(\w+)[=!]~?=?"([^"]*)"`)
	notAMetric = regexp.MustCompile(`^(\d.*|sum|max|min|and|or|unless|offset)$`)
)

// notExported lists what a rule names and a scrape's lines lack. Each of its metrics
// must have the labels that it groups by or shows, and the values that it selects.
func notExported(rule alertRule, exported []string) (missing []string) {
	var labels []string
	for _, match := range grouping.FindAllStringSubmatch(rule.Expr, -1) {
		labels = append(labels, strings.Split(match[1], ", ")...)
	}
	for _, match := range templated.FindAllStringSubmatch(fmt.Sprint(rule.Annotations), -1) {
		labels = append(labels, match[1])
	}
	for _, match := range selector.FindAllStringSubmatch(grouping.ReplaceAllString(rule.Expr, ""), -1) {
		metric, matchers, isFunction := match[1], match[2], match[3] != ""
		if isFunction || notAMetric.MatchString(metric) {
			continue
		}
		wanted := []string{""} // the metric itself
		for _, label := range labels {
			wanted = append(wanted, label+"=")
		}
		for _, m := range matcher.FindAllStringSubmatch(matchers, -1) {
			for value := range strings.SplitSeq(m[2], "|") {
				if strings.HasPrefix(value, "$") { // one of Grafana's variables
					wanted = append(wanted, m[1]+"=")
				} else {
					wanted = append(wanted, fmt.Sprintf("%s=%q", m[1], value))
				}
			}
		}
		for _, want := range wanted {
			addedByPrometheus := want == "job=" || want == "instance="
			if !addedByPrometheus && !slices.ContainsFunc(exported, func(line string) bool { return hasSample(line, metric, want) }) {
				missing = append(missing, metric+"{"+want+"}")
			}
		}
	}
	return missing
}

// hasSample says whether a line is a sample of the metric, with a label that begins so.
func hasSample(line, metric, label string) bool {
	rest, ok := strings.CutPrefix(line, metric)
	if ok && strings.HasPrefix(rest, "{") {
		return strings.Contains(","+rest[1:], ","+label)
	}
	return ok && strings.HasPrefix(rest, " ") && label == ""
}

func TestWrongNamesInAQueryAreFound(t *testing.T) {
	exported := []string{`a_total{kind="x",limit="l"} 1`, `b 2`}
	for expr, want := range map[string]string{
		`sum by (limit) (rate(a_total{kind="x", job=~"$job"}[5m])) > 0.1`: "",
		`max by (limit) (b)`:      "b{limit=}",
		`rate(a[5m])`:             "a{}",
		`sum by (imit) (a_total)`: "a_total{imit=}",
		`a_total{kind=~"x|y"}`:    `a_total{kind="y"}`,
	} {
		if got := strings.Join(notExported(alertRule{Expr: expr}, exported), " "); got != want {
			t.Errorf("%s: got %q, want %q", expr, got, want)
		}
	}
}
