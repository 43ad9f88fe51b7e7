package sdk

import (
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/packages/ssestream"
	"github.com/openai/openai-go/v3/webhooks"

	"github.com/sluice/sluice/internal/program/config"
	"github.com/sluice/sluice/internal/program/observe"
	"github.com/sluice/sluice/internal/program/proxy"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/throttle"
)

const proxyConfig = `
token: 0123456789abcdef
limits:
  requests: {rate: 1/h}
  tokens: {rate: 10000/h, unit: tokens}
proxy:
  llm:
    url: ${API}/v1
    headers: {Authorization: Bearer sk-test-key}
    limits:
      - requests
      - {name: tokens, key: model, cost: {tokens: messages, plus: 1000}, settle: usage.total_tokens}
`

type chatChunk struct {
	Choices []struct{ Delta struct{ Content string } }
}

// streamChat does what the root package's NewStreaming does, with a service that compiles in seconds.
func streamChat(t *testing.T, options ...option.RequestOption) (*ssestream.Stream[chatChunk], *http.Response) {
	const question = `{"model":"small","stream":true,"messages":[{"role":"user","content":"Hello"}]}`
	var resp *http.Response
	service := webhooks.NewWebhookService(options...)
	_, err := service.Test(t.Context(), "chat", webhooks.WebhookTestParams{},
		option.WithRequestBody("application/json", []byte(question)), option.WithResponseBodyInto(&resp), option.WithResponseInto(&resp))
	return ssestream.NewStream[chatChunk](ssestream.NewDecoder(resp), err), resp
}

func TestOpenAIStreamsThroughTheProxy(t *testing.T) {
	r := &rig{T: t}
	heard := make(chan struct{}, 3)
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if got := req.URL.Path + " " + req.Header.Get("Authorization"); got != "/v1/webhook_endpoints/chat/test Bearer sk-test-key" {
			t.Errorf("the API got %s", got)
		}
		w.Header().Set("Content-Type", "text/event-stream")
		for _, word := range []string{"Hello", " there"} {
			_, _ = io.WriteString(w, `data: {"choices":[{"delta":{"content":"`+word+`"}}],"usage":null}`+"\n\n")
			_ = http.NewResponseController(w).Flush()
			select {
			case <-heard: // so the stream ends only if each event passes by itself
			case <-time.After(time.Minute):
				t.Errorf("%q did not reach the client", word)
			}
		}
		_, _ = io.WriteString(w, `data: {"choices":[],"usage":{"total_tokens":42}}`+"\n\ndata: [DONE]\n\n")
	}))
	defer api.Close()
	cfg, err := config.Parse("c.yaml", []byte(proxyConfig), func(string) (string, bool) { return api.URL, true })
	r.check(err)
	limiter, err := throttle.New(redistest.Client(t), throttle.Config{Limits: cfg.Limits})
	r.check(err)
	defer limiter.Close()
	handler := proxy.New(proxy.Config{Limiter: limiter, Token: cfg.Token, Log: slog.Default()}, cfg.Proxies)
	defer handler.Close()
	site, err := observe.Serve("127.0.0.1:0", observe.Site{Token: cfg.Token, Proxy: handler})
	r.check(err)
	defer site.Close()

	options := []option.RequestOption{option.WithBaseURL("http://" + site.Addr() + "/proxy/llm"), option.WithAPIKey(cfg.Token), option.WithMaxRetries(0)}
	var text string
	stream, _ := streamChat(t, options...)
	for stream.Next() {
		for _, choice := range stream.Current().Choices {
			text += choice.Delta.Content
			heard <- struct{}{}
		}
	}
	if r.check(errors.Join(stream.Err(), stream.Close())); text != "Hello there" {
		t.Errorf("the answer is %q", text)
	}

	stream, resp := streamChat(t, options...)
	if stream.Err() == nil || resp.StatusCode != http.StatusTooManyRequests || resp.Header.Get("Retry-After") == "" {
		t.Errorf("a call past the limit gave %s, %v", resp.Status, stream.Err())
	}
	// Settling, and the return of the refused call's tokens, come a moment after the replies.
	for used, deadline := int64(0), time.Now().Add(30*time.Second); used != 42; time.Sleep(20 * time.Millisecond) {
		usage, err := limiter.Usage(t.Context(), "tokens", "small")
		r.check(err)
		if used = usage.Rates[0].Used; time.Now().After(deadline) {
			t.Fatalf("%d tokens are counted, want the stream's 42", used)
		}
	}
}
