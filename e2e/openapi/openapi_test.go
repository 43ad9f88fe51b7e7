package openapi

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
	"github.com/getkin/kin-openapi/routers/legacy"
	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

const token = "a token for the tests"

// A checker holds each request and its answer against the file, and notes which of the file's answers and fields it has seen.
type checker struct {
	*testing.T
	router routers.Router
	api    http.Handler
	seen   map[string]bool
	bodies strings.Builder
}

func (c *checker) must(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func (c *checker) want(status int, method, path, body string) {
	c.Helper()
	newRequest := func() *http.Request {
		r := httptest.NewRequestWithContext(c.Context(), method, "/v1/tasks"+path, strings.NewReader(body))
		r.Header.Set("Authorization", "Bearer "+token)
		r.Header.Set("Content-Type", "application/json")
		return r
	}
	reply := httptest.NewRecorder()
	c.api.ServeHTTP(reply, newRequest())
	if reply.Code != status {
		c.Fatalf("%s %s %.100s: %d %s, want %d", method, path, body, reply.Code, reply.Body, status)
	}
	route, params, err := c.router.FindRoute(newRequest())
	c.must(err)
	options := &openapi3filter.Options{IncludeResponseStatus: true, AuthenticationFunc: openapi3filter.NoopAuthenticationFunc}
	request := &openapi3filter.RequestValidationInput{Request: newRequest(), Route: route, PathParams: params, Options: options}
	if err := openapi3filter.ValidateRequest(c.Context(), request); (err != nil) != (status == http.StatusBadRequest && body != "") {
		c.Errorf("%s %s %.100s got %d, and the file says: %v", method, path, body, status, err)
	}
	response := &openapi3filter.ResponseValidationInput{RequestValidationInput: request, Status: status, Header: reply.Header(), Options: options}
	c.must(openapi3filter.ValidateResponse(c.Context(), response.SetBodyBytes(reply.Body.Bytes())))
	c.seen[fmt.Sprint(route.Operation.OperationID, " ", status)] = true
	c.bodies.WriteString(reply.Body.String())
}

// answer writes the reply that a task's payload names, or fails.
func answer(_ context.Context, task *asynq.Task) error {
	reply, known := map[string]string{`"json"`: `{"a": 1}`, `"text"`: "hello", `"bytes"`: "\xff", "null": "null"}[string(task.Payload())]
	if !known {
		return errors.Join(errors.New("refused"), asynq.SkipRetry)
	}
	_, err := task.ResultWriter().Write([]byte(reply))
	return err
}

func TestTheFileAndTheHandlerAgree(t *testing.T) {
	c := &checker{T: t, seen: map[string]bool{}}
	file, err := openapi3.NewLoader().LoadFromFile("../../docs/openapi.yaml")
	c.must(err)
	c.router, err = legacy.NewRouter(file) // which validates the file
	c.must(err)

	rdb, log := redistest.Client(t), slog.New(slog.DiscardHandler)
	limiter, err := throttle.New(rdb, throttle.Config{Limits: map[string]throttle.Limit{"api": {Rates: []throttle.Rate{{Count: 100, Per: time.Second}}}}})
	c.must(err)
	defer limiter.Close()
	cfg := worker.Config{Limiter: limiter, Logger: log, Tasks: worker.Rules{"call": {{Limit: "api"}}}, Policies: worker.Policies{
		"call": {Merge: func(task *asynq.Task) (string, error) { return string(task.Payload()), nil }},
	}}
	apiOn := func(rdb *redis.Client, token string) http.Handler {
		inspector, err := worker.NewInspector(rdb, cfg)
		c.must(err)
		return inspector.TasksAPI(token, nil)
	}

	c.api = apiOn(rdb, token)
	ids := []string{"json", "text", "bytes", "failed"}
	c.want(202, "POST", "", `{"task":"call","id":"merged","payload":"json"}`)
	for _, id := range ids {
		c.want(202, "POST", "", fmt.Sprintf(`{"task":"call","id":%q,"payload":%[1]q}`, id))
	}
	c.want(202, "POST", "", `{"task":"call","id":"null","payload":null,"delay":null,"at":"2020-01-01T00:00:00Z"}`)
	c.want(202, "POST", "", `{"task":"call","id":"later","payload":{},"delay":"1h"}`)
	server, err := worker.NewServer(rdb, asynq.Config{}, cfg)
	c.must(err)
	c.must(server.Start(asynq.HandlerFunc(answer)))
	defer server.Shutdown()
	for _, id := range append(ids, "merged", "null") {
		c.want(200, "GET", "/"+id+"?wait=55s", "")
	}
	c.want(200, "GET", "/later", "")
	c.want(200, "DELETE", "/later", "")

	for _, body := range []string{`{"task":"call"}`, `{"payload":1}`, `{"task":"call","payload":1,"queue":"a"}`, `{"task":"call","payload":1,"id":""}`, `{"task":"call","payload":1,"at":"soon"}`} {
		c.want(400, "POST", "", body)
	}
	c.want(409, "POST", "", `{"task":"call","id":"json","payload":1}`)
	c.want(413, "POST", "", `{"task":"call","payload":"`+strings.Repeat("x", 1<<20)+`"}`)
	c.want(422, "POST", "", `{"task":"other","payload":1}`)
	c.want(400, "GET", "/json?wait=long", "")
	c.want(404, "GET", "/absent", "")
	c.want(404, "DELETE", "/absent", "")
	c.want(409, "DELETE", "/json", "")

	closed := redis.NewClient(&redis.Options{Addr: rdb.Options().Addr})
	c.must(closed.Close())
	for status, api := range map[int]http.Handler{401: apiOn(rdb, "another"), 403: apiOn(rdb, ""), 503: apiOn(closed, token)} {
		c.api = api
		c.want(status, "POST", "", `{"task":"call","payload":1}`)
		c.want(status, "GET", "/json", "")
		c.want(status, "DELETE", "/json", "")
	}

	for _, path := range file.Paths.Map() {
		for _, operation := range path.Operations() {
			for status := range operation.Responses.Map() {
				if !c.seen[operation.OperationID+" "+status] {
					t.Errorf("%s never answered %s", operation.OperationID, status)
				}
			}
		}
	}
	for _, schema := range []string{"Task", "Problem"} {
		for field := range file.Components.Schemas[schema].Value.Properties {
			if !strings.Contains(c.bodies.String(), `"`+field+`":`) {
				t.Errorf("no answer had the field %s", field)
			}
		}
	}
}
