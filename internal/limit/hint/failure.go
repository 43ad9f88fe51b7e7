package hint

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// maxShortErrorBytes is more than a success takes that holds only an error.
const maxShortErrorBytes = 4 << 10

// A failure is the error that a reply reports: the body of a 4xx or 5xx, or the error inside a success.
type failure struct {
	resp *http.Response
	// status is the reply's own or, inside a success, the one that the error stands for.
	status int
	text   string
	// graphQL marks GraphQL errors with no data. Nothing of such a request was carried out, so it is safe to send again.
	graphQL bool
	// afterOutput marks the end of a stream that had already given part of its answer.
	afterOutput bool
}

func (f *failure) field(path string) gjson.Result { return jsonField(f.text, path) }

// findFailure gives nil for a reply that reports no error.
func findFailure(b *body) *failure {
	f := &failure{resp: b.resp, status: b.resp.StatusCode}
	switch {
	case f.status >= http.StatusBadRequest:
		f.text = soleElement(b.start())
	case f.status/100 != 2, !b.isGiven && !mayHoldThrottle(b.resp):
		return nil
	default:
		if f.text, f.afterOutput = errorInSuccess(b); f.text == "" {
			return nil
		}
		f.status = statusOfError(f.text)
	}
	// Data could follow in a body that is cut short.
	f.graphQL = f.field("errors").IsArray() && hasNoData(f.field("data")) && gjson.Valid(f.text)
	return f
}

// mayHoldThrottle spares the successes that are too long to hold only an error, or may be streams.
func mayHoldThrottle(resp *http.Response) bool {
	if resp.StatusCode != http.StatusOK || resp.ContentLength > maxShortErrorBytes {
		return false
	}
	req := resp.Request
	if req == nil || req.URL == nil {
		return resp.ContentLength >= 0
	}
	address := strings.ToLower(req.URL.Host + req.URL.Path)
	return slices.ContainsFunc(throttlesInSuccess, func(part string) bool { return strings.Contains(address, part) }) ||
		resp.ContentLength >= 0 && req.Method == http.MethodPost
}

// errorInSuccess gives the error that is all of a body, or that ends a stream. It is empty if there is none.
func errorInSuccess(b *body) (text string, afterOutput bool) {
	switch mediaType(b.resp.Header) {
	case "text/event-stream":
		return errorEndingEvents(b.text())
	case "application/x-ndjson":
		before, last := cutLastLine(b.text())
		if isOnlyError(last) {
			return last, before != ""
		}
	default:
		if text := soleElement(b.text()); isOnlyError(text) {
			return text, false
		}
	}
	return "", false
}

// soleElement takes an error out of a list of one, which is how Gemini sends it.
func soleElement(text string) string {
	text = strings.TrimSpace(text)
	if inner, isList := strings.CutPrefix(text, "["); isList {
		inner = strings.TrimSpace(strings.TrimSuffix(inner, "]"))
		if strings.HasPrefix(strings.TrimSpace(strings.TrimPrefix(inner, "{")), `"error"`) && gjson.Valid(inner) {
			return inner
		}
	}
	return text
}

// isOnlyError tells whether a JSON object reports an error, and holds nothing that could be an answer.
// It stops at the first field that could be one, so most replies are hardly read.
// After "ok": false, which is Slack's form, no field is an answer.
func isOnlyError(text string) bool {
	if !strings.HasPrefix(text, "{") {
		return false
	}
	var hasError, hasAnswer, hasID, isRPC, isNotOK bool
	gjson.Parse(text).ForEach(func(key, value gjson.Result) bool {
		switch name := key.Str; {
		case isEmpty(value), slices.Contains(errorDetails, name), value.Str == "error":
		case name == "error", name == "error_message":
			hasError = (value.IsObject() || value.Type == gjson.String) && !saysNoError(value)
			hasAnswer = !hasError && value.Type != gjson.False
		case isNotOK:
		case name == "errors":
			hasError = value.IsArray() && (value.Get("0").IsObject() || gjson.Get(text, "data").Exists())
			hasAnswer = !hasError
		case name == "status":
			hasError = hasError || slices.Contains(errorStatuses, value.Str)
			hasAnswer = !slices.Contains(errorStatuses, value.Str) && !isErrorStatus(value.Int())
		case name == "ok", name == "success":
			hasAnswer = value.Type != gjson.False
			isNotOK = name == "ok" && !hasAnswer
		case name == "data":
			hasAnswer = !hasNoData(value)
		case name == "jsonrpc":
			isRPC = true
		case name == "id":
			hasID = true
		default:
			hasAnswer = true
		}
		return !hasAnswer
	})
	// Outside JSON-RPC, an object with an ID is a record, such as a job, and the error is a fact about it.
	return hasError && !hasAnswer && (isRPC || !hasID) && gjson.Valid(text)
}

// saysNoError is for APIs such as TikTok's, whose every reply has an error, with a code for "none".
func saysNoError(value gjson.Result) bool {
	if value.IsObject() {
		value = value.Get("code")
	}
	return slices.Contains(noErrorCodes, strings.ToLower(value.String()))
}

func isEmpty(value gjson.Result) bool {
	if value.Type != gjson.JSON {
		return value.Type == gjson.Null || value.Raw == `""`
	}
	return len(strings.TrimSpace(value.Raw[1:])) <= len("}")
}

// hasNoData also holds if every field that a GraphQL request asked for is null.
func hasNoData(data gjson.Result) bool {
	none := true
	data.ForEach(func(_, value gjson.Result) bool {
		none = value.Type == gjson.Null
		return none
	})
	return none
}

func isErrorStatus(code int64) bool { return code >= 400 && code <= 599 }

// statusOfError gives the status that an error inside a success stands for. One that does not say is a 400.
func statusOfError(text string) int {
	for _, path := range errorCodes {
		code := jsonField(text, path)
		if status := cmp.Or(int64(statusOfName[code.Str]), code.Int()); isErrorStatus(status) {
			return int(status)
		}
	}
	return http.StatusBadRequest
}
