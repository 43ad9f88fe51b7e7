package httptask

import (
	"testing"

	"github.com/sluice/sluice/internal/redact"
)

func TestAURLFromAVariableIsHiddenAtEveryMember(t *testing.T) {
	const address = "https://{{task.key}}.private.test/hooks/abcdef"
	task := newTask(t, address)
	task.Limits, task.Secrets = []Limit{{Name: "l", AnyOf: []string{"east", "west"}}}, redact.Secrets{address: "${URL}"}
	if got, want := task.hide("lookup west.private.test: no route /hooks/abcdef"), "lookup ${URL}: no route ${URL}"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
