package proxy

import (
	"compress/gzip"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/program/httptask"
)

const (
	openAIStream = `data: {"choices":[{"delta":{"content":"\"usage\": ["}}],"usage":null}` + "\n\n: ping\n\n" +
		`data: {"choices":[],"usage":{"total_tokens":30}}` + "\n\ndata: [DONE]\n\n"
	anthropicStart = "event: message_start\r\n" + `data: {"type":"message_start","message":{"usage":{"input_tokens":20,"output_tokens":1}}}` + "\r\n\r\n"
	anthropicEnd   = "event: message_delta\r\n" + `data: {"type":"message_delta",` + "\r\n" + `data:"usage":{"output_tokens":150}}` + "\r\n\r\n" +
		"event: message_stop\r\n" + `data: {"type":"message_stop"}` + "\r\n\r\n"
)

func TestTheRealCostReplacesTheEstimate(t *testing.T) {
	long := `"output":[` + strings.Repeat(`{"text":"]\\\""},`, 100_000) + `1],"text":"` + strings.Repeat("x", 1<<20) + `"`
	for name, c := range map[string]struct {
		path, reply  string
		clientLeaves bool // before the API has ended its reply
		want         int64
	}{
		"JSON":                    {"total_tokens", `{"usage":{"total_tokens":30}}`, false, 30},
		"long JSON":               {"total_tokens", `{` + long + `,"usage":{"total_tokens":30}}`, false, 30},
		"no count":                {"total_tokens", `{}`, false, 100},
		"OpenAI":                  {"total_tokens", openAIStream, false, 30},
		"OpenAI, left at its end": {"total_tokens", openAIStream, true, 30},
		"OpenAI's responses":      {"total_tokens", `data: {"type":"response.completed","response":{` + long + `,"usage":{"total_tokens":30}}}` + "\n\n", true, 30},
		"Anthropic's input":       {"input_tokens", anthropicStart + anthropicEnd, false, 20},
		"Anthropic's output":      {"output_tokens", anthropicStart + anthropicEnd, true, 150},
		"left midway":             {"output_tokens", anthropicStart, true, 100},
		"ended by an error":       {"output_tokens", anthropicStart + `data: {"type":"error"}` + "\n\n", false, 100},
		"no last event":           {"total_tokens", `data: {"usage":{"total_tokens":1}}` + "\n\n" + `data: {"usage":{"total_tokens":30}}`, false, 30},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, perHour(1000), func(r *rig) {
				r.route.Limits[0] = httptask.Limit{Name: "api", FixedCost: 100, Settle: "usage." + c.path}
				r.answer(func(w http.ResponseWriter, req *http.Request) {
					if c.reply[0] != '{' {
						w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
					}
					w.Header().Set("Content-Encoding", "gzip")
					packed := gzip.NewWriter(w)
					defer packed.Close()
					_, _ = io.WriteString(packed, c.reply)
					_ = packed.Flush()
					if flush(w, ""); c.clientLeaves {
						<-req.Context().Done()
					}
				})
				resp, err := r.open(r.Context(), "/a", nil)
				r.must(err)
				got := make([]byte, len(c.reply))
				if _, err := io.ReadFull(resp.Body, got); err != nil || string(got) != c.reply {
					t.Errorf("the reply has changed (%v)", err)
				}
				if !c.clientLeaves {
					_, _ = io.Copy(io.Discard, resp.Body)
				}
				resp.Body.Close()
				r.wantUsed("", c.want)
			})
		})
	}
}

func TestUsageIsFoundByteByByteInBoundedMemory(t *testing.T) {
	u := newUsage([]httptask.Limit{{Settle: "usage.output_tokens"}}, http.Header{"Content-Type": {"text/event-stream"}})
	endless := "data: {" + strings.Repeat(`"a":1,`, 1<<18) + "\n\n: " + strings.Repeat("x", 1<<20) + "\n\n"
	for _, b := range []byte(anthropicStart + endless + anthropicEnd) {
		u.write([]byte{b})
	}
	if kept := cap(u.line) + cap(u.document.kept); u.costs[0].cost != 150 || !u.costs[0].isFinal || kept > 2*longestSkimmed {
		t.Errorf("found %+v, and kept %d bytes", u.costs[0], kept)
	}
}
