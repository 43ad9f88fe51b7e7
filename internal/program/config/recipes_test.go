package config

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/limit/follow"
	"github.com/sluice/sluice/internal/limit/hint"
	"github.com/sluice/sluice/internal/program/httptask"
	"github.com/sluice/sluice/throttle"
)

func parseExample(t *testing.T, name string, text []byte) *Config {
	t.Helper()
	c, err := Parse(name, text, func(variable string) (string, bool) {
		if variable == "WEBHOOK_SECRET" {
			return signingSecret, true
		}
		return "http://localhost", true
	})
	if err != nil {
		t.Fatal(err)
	}
	return c
}

var samplePayload = regexp.MustCompile(`(?m)^#.*? (\{.*\})\r?$`)

func TestRecipesLoadAndFitTheirSamplePayloads(t *testing.T) {
	recipes, err := filepath.Glob("../../../docs/recipes/*.yaml")
	if err != nil || len(recipes) < 5 {
		t.Fatalf("found %v (%v)", recipes, err)
	}
	for _, recipe := range recipes {
		text, err := os.ReadFile(recipe)
		if err != nil {
			t.Fatal(err)
		}
		for name, task := range parseExample(t, recipe, text).Tasks {
			fits := false
			for _, sample := range samplePayload.FindAllSubmatch(text, -1) {
				needs, err := task.Check(sample[1])
				fits = fits || (err == nil && len(needs) > 0)
			}
			if !fits {
				t.Errorf("%s: no sample payload fits task %s", recipe, name)
			}
		}
	}
}

func readRecipe(t *testing.T, name string) *Config {
	t.Helper()
	text, err := os.ReadFile("../../../docs/recipes/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return parseExample(t, name, text)
}

func TestSESRecipeHasRoomForEveryRecipientOfTheLargestMessage(t *testing.T) {
	c := readRecipe(t, "ses.yaml")
	needs, err := c.Tasks["mail:send"].Check([]byte(`{"Destination":{"ToAddresses":["a"],"CcAddresses":["b"` + strings.Repeat(`,"b"`, 47) + `],"BccAddresses":["c"]}}`))
	equal(t, err, nil)
	equal(t, needs, []throttle.Need{{Limit: "ses-messages", Cost: 1}, {Limit: "ses-recipients", Cost: 50}})
	for _, need := range needs {
		for _, rate := range c.Limits[need.Limit].Rates {
			if rate.Count < need.Cost {
				t.Errorf("%+v can never fit %+v", need, rate)
			}
		}
	}
}

// actionOf gives what a task makes of a 200. With no limit to hold the call, a pushback is a retry.
func actionOf(t *testing.T, task *Task, body string) hint.Action {
	options := follow.ReplyOptions{Body: []byte(body)}
	for _, rule := range task.Replies {
		options.Rules = append(options.Rules, hint.Rule(rule))
	}
	return admit.TaskCall(t.Context()).ReportOnlyCall(t.Context(), &http.Response{StatusCode: http.StatusOK}, options).Action
}

func TestSlackRecipeReadsErrorsInSuccessfulReplies(t *testing.T) {
	task := readRecipe(t, "slack.yaml").Tasks["message:post"]
	equal(t, task.Limits[1], httptask.Limit{Name: "slack-workspace", Pushback: true})
	for body, want := range map[string]hint.Action{
		`{"ok":true}`: hint.Done,
		`{"ok":false,"error":"channel_not_found"}`:                                                                hint.Fail,
		`{"ok":false,"error":"invalid_blocks","errors":["no text"],"response_metadata":{"messages":["no text"]}}`: hint.Fail,
		`{"ok":false,"error":"service_unavailable"}`:                                                              hint.Retry,
		`{"ok":false,"error":"fatal_error"}`:                                                                      hint.Retry,
		`{"ok":false,"error":"request_timeout"}`:                                                                  hint.Retry,
		`{"ok":false,"error":"ratelimited"}`:                                                                      hint.Retry,
	} {
		if got := actionOf(t, task, body); got != want {
			t.Errorf("%s: got %s, want %s", body, got, want)
		}
	}
}

func TestLLMRecipeWaitsForASlowAnswerAndFailsACutOne(t *testing.T) {
	task := readRecipe(t, "llm.yaml").Tasks["chat"]
	equal(t, task.Timeout, 10*time.Minute)
	for body, want := range map[string]hint.Action{
		`{"choices":[{"message":{"content":"its length"},"finish_reason":"stop"}]}`: hint.Done,
		`{"choices":[{"finish_reason":"stop"},{"finish_reason":"length"}]}`:         hint.Fail,
		`{"choices":[{"finish_reason":"content_filter"}]}`:                          hint.Fail,
	} {
		if got := actionOf(t, task, body); got != want {
			t.Errorf("%s: got %s, want %s", body, got, want)
		}
	}
}

// withLookupFile gives a folder with the CSV that a page shows, if it does, under the name that its config gives that.
func withLookupFile(t *testing.T, page []byte) string {
	dir := t.TempDir()
	if file := regexp.MustCompile("(?s)lookup: \\{file: ([\\w.]+).*?```csv\r?\n(.*?)```").FindSubmatch(page); file != nil {
		if err := os.WriteFile(filepath.Join(dir, string(file[1])), file[2], 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestExamplesInTheManualLoad(t *testing.T) {
	for _, name := range []string{"config.md", "http.md", "limits.md", "monitoring.md", "policies.md", "pools.md", "proxy.md", "replies.md", "scheduling.md", "tenants.md"} {
		page, err := os.ReadFile("../../../docs/" + name)
		if err != nil {
			t.Fatal(err)
		}
		examples := regexp.MustCompile("(?s)```yaml\r?\n(.*?)```").FindAllSubmatch(page, -1)
		if len(examples) == 0 {
			t.Fatalf("found no examples in %s", name)
		}
		for _, example := range examples {
			parseExample(t, filepath.Join(withLookupFile(t, page), name), example[1])
		}
	}
}
