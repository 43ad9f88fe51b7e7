package causes

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/hibiken/asynq"
)

func TestACauseKeepsStatusAndHostAndNothingOfOneTask(t *testing.T) {
	for text, want := range map[string]string{
		"HTTP 404 Not Found: no user 1234 (" + asynq.SkipRetry.Error() + ")": "HTTP 404 Not Found: no user …",
		`Post "https://me:secret@api2.example.com/u/7?key=secret": EOF`:      `Post "https://api2.example.com": EOF`,
		"status code 503 for ann@example.com, request req_9f3":               "status code 503 for …, request …",
		`HTTP 400: {"error_code":1001,"order":2002}`:                         `HTTP 400: {"error_code":1001,"order":…}`,
		"error E2002 for user 1001":                                          "error E2002 for user …",
	} {
		if got := General(Clean(text)); got != want {
			t.Errorf("%q gives %q, want %q", text, got, want)
		}
	}
}

func TestTheCoarsestCauseHasNoCodeThatCouldDifferForEachTask(t *testing.T) {
	if got, want := Outermost(General("HTTP 400 for zip code 94107: no such place")), "HTTP 400 for zip code …: …"; got != want {
		t.Errorf("cause = %q, want %q", got, want)
	}
}

func TestALongErrorIsCutAndShowsNoPassword(t *testing.T) {
	text := "https://a.example/" + strings.Repeat("x", searchedBytes-40) + " https://me:secret" + strings.Repeat("y", 50) + "@b.example/"
	if got := Clean(text); strings.Contains(got, "secret") {
		t.Errorf("cause = %q", got)
	}
	if got := Clean("a" + strings.Repeat("é ", 5000)); len(got) > maxBytes+len(gap) || !utf8.ValidString(got) {
		t.Errorf("cause = %q", got)
	}
}

func TestALongErrorWithNoSpaceKeepsItsStart(t *testing.T) {
	if got := Clean(strings.Repeat("错", 1000)); !strings.HasPrefix(got, "错错") {
		t.Errorf("cause = %q", got)
	}
	if got := Clean("https://me:secret" + strings.Repeat("y", 3000) + "@b.example/"); strings.Contains(got, "secret") {
		t.Errorf("cause = %q", got)
	}
}
