package config

import (
	"strings"
	"testing"
)

const eastAndWest = "limits: {name: l, any_of: [east, west]}"

func TestTheMemberFillsTheHostThePathHeadersAndTheBody(t *testing.T) {
	task := mustParse(t, configWithTask(eastAndWest+`, url: "https://{{ task.key }}.api.test/{{task.key}}/{{id}}", `+
		`headers: {X-Region: "{{task.key}}"}, body: {at: "{{task.key}}", text: "in {{task.key}}"}`)).Tasks["t"]
	request, err := task.Preview([]byte(`{"id": 7, "task": {"key": "other"}}`))
	equal(t, err, nil)
	equal(t, request, "POST https://east.api.test/east/7\nContent-Type: application/json\nX-Region: east\n\n"+`{"at":"east","text":"in east"}`)
	equal(t, task.Paths(), []string{"id"})
	equal(t, task.Rules()[0].AnyOf, []string{"east", "west"})
}

func TestWithNoPoolTaskKeyIsAFieldOfThePayload(t *testing.T) {
	equal(t, bodyFor(t, `body: ["{{task.key}}"]`, `{"task": {"key": 1}}`), "[1]")
}

func TestALineIsTheSameRequestWhateverItsPoolHolds(t *testing.T) {
	identity := func(members string) [16]byte {
		task := mustParse(t, configWithTask(`url: "https://{{task.key}}.api.test/", limits: {name: l, any_of: `+members+"}")).Tasks["t"]
		identity, err := task.Identifier().Of([]byte("{}"))
		equal(t, err, nil)
		return identity
	}
	equal(t, identity("[east, west]"), identity("[north]"))
}

func TestAnIdempotencyKeyDoesNotMakeAPoolsCallRepeatable(t *testing.T) {
	const keyed = `headers: {Idempotency-Key: "{{task.id}}"}`
	for settings, want := range map[string]bool{keyed: true, keyed + ", " + eastAndWest: false, "repeatable: true, " + eastAndWest: true} {
		equal(t, mustParse(t, configWithTask(settings)).Tasks["t"].IsRepeatable(), want)
	}
}

func TestABadPoolIsRefusedWithItsPlace(t *testing.T) {
	const inHost = `url: "https://{{task.key}}.api.test/", `
	for settings, want := range map[string]string{
		"limits: {name: l, any_of: []}":                                    "limits.any_of: a pool has 1 to 32 members, and this one has 0",
		"limits: {name: l, any_of: }":                                      "limits.any_of: has no value",
		"limits: {name: l, any_of: [a, '']}":                               "limits.any_of[1]: is empty",
		"limits: {name: l, any_of: [a, a]}":                                "limits.any_of: members 1 and 2 of the pool are the same",
		"limits: {name: l, any_of: 'a, b'}":                                "limits.any_of: member 1 of the pool must be one name",
		"limits: {name: l, any_of: [a, '${SECRET}']}":                      "limits.any_of[1]: ${SECRET} looks like a secret",
		"limits: {name: l, any_of: [a], key: id}":                          "limits.key: cannot stand beside any_of",
		"limits: [{name: l, any_of: a}, {name: m, any_of: b}]":             "limits[1].any_of: differs from the task's other pool",
		inHost + "limits: l":                                               "url: {{task.key}} is a pool's member",
		inHost + "limits: {name: l, any_of: [a, b/c]}":                     "limits.any_of[1]: does not give the url a valid host",
		`url: "https://{{task.key}}@h/", ` + eastAndWest:                   "url: a placeholder may stand in the path or the query",
		`url: "https://{{task.key}}.{{zone}}/", ` + eastAndWest:            "url: a placeholder may stand in the path or the query",
		`body: ["{{task.key|number}}"], limits: {name: l, any_of: [1, b]}`: `limits.any_of[1]: body: field "task.key" must be a number`,

		`headers: {Authorization: "Bearer {{task.key}}"}, ` + eastAndWest: "headers.Authorization: would make a pool's member the credential",
		`headers: {Idempotency-Key: "{{task.key}}"}, ` + eastAndWest:      "headers.Idempotency-Key: is the same for every task",
	} {
		_, err := parse("limits: {l: {rate: 1/s}, m: {rate: 1/s}}\ntasks:\n  t: {<<: {url: 'http://api.test/'}, " + settings + "}")
		if err == nil || !strings.HasPrefix(err.Error(), "c.yaml:3: tasks.t."+want) || strings.Contains(err.Error(), "\n") || strings.Contains(err.Error(), secret) {
			t.Errorf("%s: got %v, want %s", settings, err, want)
		}
	}
}
