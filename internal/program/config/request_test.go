package config

import (
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/program/httptask"
	"github.com/sluice/sluice/throttle"
)

const formHeader = "headers: {Content-Type: application/x-www-form-urlencoded}, "

func configWithTask(settings string) string {
	return "limits: {l: {rate: 1/s}}\ntasks:\n  t: {<<: {url: 'http://api.test/', limits: []}, " + settings + "}"
}

// bodyFor gives the body that a task would send, or the error that both Check and Preview give.
func bodyFor(t *testing.T, settings, payload string) string {
	t.Helper()
	task := mustParse(t, configWithTask(settings)).Tasks["t"]
	request, err := task.Preview([]byte(payload))
	_, checkErr := task.Check([]byte(payload))
	equal(t, fmt.Sprint(checkErr), fmt.Sprint(err))
	if err != nil {
		return err.Error()
	}
	_, body, _ := strings.Cut(request, "\n\n")
	return body
}

func TestBodyIsBuiltFromFieldsOrNamesTheOneAtFault(t *testing.T) {
	const payload = `{"s":"a&b","n":1.50,"cell":" 12","big":"1,000","none":null,"empty":"","o":{"k":[1,2]},"list":[{"a":1,"b":2},{"a":3}],"First name":"Jo"}`
	for settings, want := range map[string]string{
		`body: {a: "{{s}}", b: "{{ n }}", c: "{{o}}", d: "{{none}}", e: "{{empty}}"}`: `{"a":"a&b","b":1.50,"c":{"k":[1,2]},"d":null,"e":""}`,
		`body: ["{{First name}}: {{n}} {{o}}{{empty}}", "", 1, true, 01234, {}]`:      `["Jo: 1.50 {\"k\":[1,2]}","",1,true,"01234",{}]`,
		`body: ["{{cell}}", "{{cell|number}}", "{{{{s}}"]`:                            `[" 12",12,"{{s}}"]`,
		`body: ["${SECRET}"]`:      `["${SECRET}"]`,
		`body: ["{{big|number}}"]`: `body: field "big" must be a number such as 12 or 0.5`,
		`body: ["{{o.gone}}"]`:     `body: field "o.gone" is missing`,
		`body: ["Hi {{none}}"]`:    `body: field "none" is null`,

		formHeader + `body: {a: "{{s}}", m: "{{o}}", i: [{n: "{{n}}"}]}`: `a=a%26b&m%5Bk%5D=1&m%5Bk%5D=2&i%5B0%5D%5Bn%5D=1.50`,

		`body: '{"a,:":o.k,n,"c":!"x,y",none}'`: `{"a,:":[1,2],"n":1.50,"c":"x,y","none":null}`,
		`body: '[o.k,gone].@flatten'`:           `[1,2]`,
		`body: 'list.#.{a}'`:                    `[{"a":1},{"a":3}]`,
		`body: '{"a":request.b}'`:               `body: field "request.b" is missing`,
		`body: '{"a":[n,{gone}]}'`:              `body: field "gone" is missing`,
		`body: 'o.{k,gone}'`:                    `body: field "o.gone" is missing`,
		`body: 'list.#.{a,b}'`:                  `body: field "list.#.b" is missing`,
	} {
		if got := bodyFor(t, settings, payload); got != want {
			t.Errorf("%s\ngot  %s\nwant %s", settings, got, want)
		}
	}
}

func TestAPathThatIsAColumnsNameMeansThatColumn(t *testing.T) {
	const payload = `{"Discount Amount":"5","*Amount":"100","Paid1":"no","Paid?":"yes","a":{"b":1},"a.b":2,"#":"7","@this":"x","[x] y":"z","tags[0]":"t","items":[{"id":9}]}`
	for path, want := range map[string]string{
		"*Amount": "100", "Paid?": "yes", "a.b": "2", `a\.b`: "2", "a|b": "1", "#": "7", "@this": "x", "[x] y": "z", "tags[0]": "t", "items[0].id": "9", "a['b']": "1",
	} {
		settings := fmt.Sprintf("url: %q, headers: {Accept: %q}, body: [%q], limits: {name: l, key: %q, tier: %[4]q}", "http://h/{{"+path+"}}", "{{"+path+"}}", "is {{"+path+"}}", path)
		task := mustParse(t, configWithTask(settings)).Tasks["t"]
		request, err := task.Preview([]byte(payload))
		equal(t, err, nil)
		equal(t, request, fmt.Sprintf("POST http://h/%s\nAccept: %[1]s\nContent-Type: application/json\n\n[\"is %[1]s\"]", want))
		needs, _ := task.Check([]byte(payload))
		equal(t, needs, []throttle.Need{{Limit: "l", Key: want, Tier: want, Cost: 1}})
		equal(t, bodyFor(t, fmt.Sprintf("body: %q", path), payload), want)
	}
	equal(t, bodyFor(t, `body: ["{{*Amount}}"]`, `{"Discount Amount":5}`), `body: field "*Amount" is missing`)
	equal(t, bodyFor(t, `body: ["{{o.*Amount}}", '{{l.#(n%"a*").v}}']`, `{"o":{"Discount Amount":5,"*Amount":100},"l":[{"n":"ab","v":1}]}`), `[100,1]`)
}

func TestAnEmptyCellIsAnEmptyValueOrNull(t *testing.T) {
	const payload = `{"unit":"","floor":" ","none":null}`
	task := mustParse(t, configWithTask(`url: "http://h/?unit={{unit}}&floor={{floor|number}}", body: ["{{floor|number}}", "{{none|number}}", "on {{floor|number}}"]`)).Tasks["t"]
	request, err := task.Preview([]byte(payload))
	equal(t, err, nil)
	equal(t, request, "POST http://h/?unit=&floor=\nContent-Type: application/json\n\n"+`[null,null,"on "]`)
	equal(t, bodyFor(t, `url: "http://h/units/{{unit}}"`, payload), `url: field "unit" is "", which would lead to another path`)
}

func TestHeadersAreFilledFromFieldsOrNameTheOneAtFault(t *testing.T) {
	const settings = `method: GET, headers: {Idempotency-Key: "order-{{id}}", X-Note: "{{note}}", X-Sign: "typed-in:{{id}}", Authorization: "Bearer {{key}}"}`
	task := mustParse(t, configWithTask(settings)).Tasks["t"]
	equal(t, task.Paths(), []string{"id", "key", "note"})
	request, _ := task.Preview([]byte(`{"id":9007199254740993,"note":"","key":"hush"}`))
	equal(t, request, "GET http://api.test/\nAuthorization: Bearer [redacted]\nIdempotency-Key: order-9007199254740993\nX-Note: \nX-Sign: [X-Sign]9007199254740993")
	for fields, want := range map[string]string{
		`"note":"a"`:               `header Idempotency-Key: field "id" is missing`,
		`"id":null`:                `header Idempotency-Key: field "id" is null`,
		`"id":" "`:                 `header Idempotency-Key: field "id" is empty`,
		`"id":[1]`:                 `header Idempotency-Key: field "id" is an object or an array`,
		`"id":"1\r\nHost: other"`:  `header Idempotency-Key: field "id" holds a line break`,
		`"id":1,"note":"a\n"`:      `header X-Note: field "note" holds a line break`,
		`"id":1,"note":"a\u0000b"`: `header X-Note: field "note" holds a line break or another control character`,
		`"id":"` + strings.Repeat("9", 70_000) + `"`: `header Idempotency-Key: field "id" makes it longer`,
	} {
		if got := bodyFor(t, settings, `{"key":"k",`+fields+"}"); !strings.HasPrefix(got, want) {
			t.Errorf("%.30s: got %.90s, want %s", fields, got, want)
		}
	}
}

func TestASecretsBracesAreSentAsTheyAre(t *testing.T) {
	dir := t.TempDir()
	equal(t, os.WriteFile(filepath.Join(dir, "key"), []byte(braces), 0o600), nil)
	var sent []string
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		sent = []string{r.Header.Get("A"), r.Header.Get("B"), r.Header.Get("C"), string(body)}
		http.Error(w, fmt.Sprint(sent), http.StatusBadRequest)
	}))
	defer api.Close()
	headers := `A: "${BRACES}/{{id}}", B: "Key ${file:` + filepath.Join(dir, "key") + `}", C: "${UNSET:-{{id}}}"`
	task := mustParse(t, configWithTask(`url: "`+api.URL+`", headers: {`+headers+`}, body: {password: "${BRACES}", text: "${PROMPT}"}`)).Tasks["t"]
	handler := httptask.NewHandler(map[string]*httptask.Task{"t": &task.Task}, 1, slog.New(slog.DiscardHandler))
	defer handler.Close()
	err := handler.ProcessTask(t.Context(), asynq.NewTask("t", []byte(`{"id":7}`)))
	api.Close() // waits for the handler
	equal(t, sent, []string{braces + "/7", "Key " + braces, "7", `{"password":"` + braces + `","text":"Say 7"}`})
	if got := fmt.Sprint(err); !strings.Contains(got, "HTTP 400") || strings.Contains(got, "hush") {
		t.Errorf("got %s", got)
	}
}

func TestTokenCostCountsTheTemplatesOwnText(t *testing.T) {
	cost := func(system string) int64 {
		body := `body: {messages: [{role: system, content: "` + system + `"}, {role: user, content: "{{text}}"}]}`
		needs, err := mustParse(t, configWithTask(body+", limits: {name: l, cost: {tokens: text}}")).Tasks["t"].Check([]byte(`{"text":"hello"}`))
		equal(t, err, nil)
		return needs[0].Cost
	}
	equal(t, cost(strings.Repeat(" hello", 1400))-cost(""), 2*1400)
	equal(t, cost("hello {{text}}")-cost("hello "), 0)
}

func TestFieldTextStaysInItsValue(t *testing.T) {
	for _, text := range []string{`","admin":true,"x":"`, `\`, "a\r\n\tb", "{{s}} ${SECRET}", "a=1&b=2+%", "日本語 🙂"} {
		payload := string(appendString([]byte(`{"s":`), text)) + "}"
		const body = `body: {alone: "{{s}}", within: "<{{s}}>"}`
		var object map[string]string
		equal(t, json.Unmarshal([]byte(bodyFor(t, body, payload)), &object), nil)
		equal(t, object, map[string]string{"alone": text, "within": "<" + text + ">"})
		form, _ := url.ParseQuery(bodyFor(t, formHeader+body, payload))
		equal(t, form, url.Values{"alone": {text}, "within": {"<" + text + ">"}})
	}
}

func TestTokenCostCountsTextAndAddsPlus(t *testing.T) {
	const payload = `{"empty":"","latin":"hello world","kanji":"日本語で","armenian":"վաղը","cell":"100","chat":[{"role":"user","content":"hello world"}]}`
	for cost, want := range map[string]int64{
		"{tokens: empty}":                     8,
		"{tokens: latin, plus: 50}":           8 + 4 + 50,
		"{tokens: [latin, kanji]}":            8 + 4 + 9,
		"{tokens: empty, plus: [cell, 1_00]}": 8 + 200,
		"{tokens: armenian}":                  8 + 8,
		"{tokens: chat}":                      8 + 4 + 5 + 5 + 8,
		"cell":                                100,
	} {
		needs, err := mustParse(t, configWithTask("limits: {name: l, cost: "+cost+"}")).Tasks["t"].Check([]byte(payload))
		if err != nil || needs[0].Cost != want {
			t.Errorf("%s: got %v, %v, want %d", cost, needs, err, want)
		}
	}
}

func TestFaultyRequestSettingsNameTheirCause(t *testing.T) {
	const client = "token_url: 'http://auth.test/', client_id: me"
	for settings, want := range map[string]string{
		`body: {to: {{email}}}`:                               "body.to: put a placeholder in quotes",
		`body: {to: "{{email"}`:                               "body.to: a placeholder is written",
		`body: {"{{k}}": 1}`:                                  "not in a key",
		`headers: {Content-Type: text/xml}, body: {a: 1}`:     "the Content-Type is neither",
		formHeader + `body: [1]`:                              "must be a mapping",
		`limits: {name: l, cost: {plus: 1}}`:                  "cost.tokens: is required",
		`oauth2: {` + client + `}`:                            "client_secret: is required",
		`oauth2: {` + client + `, client_secret: "${EMPTY}"}`: "client_secret: is empty",
		`headers: {Key: "${file:gone.txt}"}`:                  "headers.Key: ${file:gone.txt} cannot be read",
	} {
		if _, err := parse(configWithTask(settings)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %s", settings, err, want)
		}
	}
}

func TestSecretFileIsFoundBesideTheConfigAndNeverShown(t *testing.T) {
	dir := t.TempDir()
	write := func(name, content string) {
		equal(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600), nil)
	}
	write("key.txt", "\ufefffirst/<key>\r\n")
	write("c.yaml", `
tasks:
  a:
    url: http://me:password@api.test/?key=${file:key.txt}
    headers: {X-Key: "Key ${file:key.txt}", X-Literal: typed-in}
    body: {key: "${file:key.txt}", text: "{{text}}"}
  b: {url: "http://api.test/", oauth2: &auth {token_url: "http://auth.test/", client_id: me, refresh_token: "${file:key.txt}"}}
  c: {url: "http://api.test/", oauth2: *auth}
`)
	c, err := Load(filepath.Join(dir, "c.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	request, _ := c.Tasks["a"].Preview([]byte(`{"text":"\u009b"}`))
	equal(t, request, `POST http://api.test/?key=${file:key.txt}
Authorization: Basic [redacted]
Content-Type: application/json
X-Key: [redacted]
X-Literal: [redacted]

{"key":"${file:key.txt}","text":"\u009b"}`)
	request, _ = c.Tasks["b"].Preview([]byte(`"` + strings.Repeat("é", 5000) + `"`))
	if !strings.Contains(request, "Authorization: Bearer [redacted]\n") || !strings.HasSuffix(request, "é… (10002 bytes in all)") || len(request) > 2200 {
		t.Errorf("got %s", request)
	}
	if c.Tasks["b"].OAuth2 != c.Tasks["c"].OAuth2 {
		t.Error("tasks with the same oauth2 do not share their tokens")
	}

	header := c.Tasks["a"].LiveHeaders["X-Key"]
	equal(t, header.Read(), "Key first/<key>")
	write("key.txt", "")
	equal(t, header.Read(), "Key first/<key>")
	write("key.txt", "second\n")
	equal(t, header.Read(), "Key second")
}
