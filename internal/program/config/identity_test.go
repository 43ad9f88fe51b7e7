package config

import "testing"

func TestALineIsKnownByItsRequestAndNotByCredentials(t *testing.T) {
	type side struct{ settings, variable, payload string }
	identity := func(s side) [16]byte {
		c, err := Parse("c.yaml", []byte(configWithTask(s.settings)), func(string) (string, bool) { return s.variable, true })
		if err != nil {
			t.Fatal(err)
		}
		id, err := c.Tasks["t"].Identifier().Of([]byte(s.payload))
		if err != nil {
			t.Fatal(err)
		}
		return id
	}
	const one, two = `{"a":1,"b":[1]}`, `{"a":1,"b":[2]}`
	byConfig := func(first, second string) [2]side { return [2]side{{first, "", one}, {second, "", one}} }
	byVariable := func(settings string) [2]side { return [2]side{{settings, "first", one}, {settings, "second", one}} }
	byPayload := func(settings string) [2]side { return [2]side{{settings, "", one}, {settings, "", two}} }
	for same, pairs := range map[bool][][2]side{
		true: {
			byConfig("timeout: 1s", "timeout: 2s, repeatable: true"),
			byConfig("headers: {X-Api-Key: first}", "headers: {X-Api-Key: second}"),
			byConfig("url: 'http://me:first@api.test/?key=first'", "url: 'http://me:second@api.test/?key=second'"),
			byVariable("headers: {Authorization: 'Bearer ${OPENAI}'}"),
			byVariable("url: 'http://api.test/bot${BOT_TOKEN}/send'"),
			byVariable("body: {api_key: '${V}', a: '{{a}}'}"),
			byPayload("body: {a: '{{a}}'}"),
		},
		false: {
			byConfig("method: POST", "method: PUT"),
			byConfig("url: 'http://api.test/v1'", "url: 'http://api.test/v2'"),
			byConfig("headers: {Api-Version: '1'}", "headers: {Api-Version: '2'}"),
			byVariable("body: {model: '${MODEL}', a: '{{a}}'}"),
			byVariable("body: {length: '${MAX_TOKENS}', a: '{{a}}'}"),
			byPayload("method: POST"),
			byPayload("body: {a: '{{a}}'}, headers: {X-Shop: '{{b[0]}}'}"),
			byPayload("body: {a: '{{a}}'}, headers: {Idempotency-Key: '{{b.0|number}}'}"),
		},
	} {
		for _, pair := range pairs {
			if got := identity(pair[0]) == identity(pair[1]); got != same {
				t.Errorf("%q are the same request: %v, want %v", pair, got, same)
			}
		}
	}
}
