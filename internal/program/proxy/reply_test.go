package proxy

import (
	"bufio"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"net/url"
	"strings"
	"testing"
	"testing/iotest"
	"time"
)

func TestTheAPIsKeyNeverComesBack(t *testing.T) {
	withRig(t, perSecond(100), func(r *rig) {
		r.route.Headers["X-Account"] = "account-123"
		for _, status := range []int{http.StatusOK, http.StatusUnauthorized} {
			r.answer(func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("X-Echo", "Bearer "+apiKey)
				w.WriteHeader(http.StatusEarlyHints)
				w.Header().Set("Content-Encoding", "gzip")
				w.Header().Set("Set-Cookie", "session=0123456789")
				w.Header().Set("Trailer", "X-Late")
				w.WriteHeader(status)
				packed := gzip.NewWriter(w)
				fmt.Fprintf(packed, "%s %s %s account-123", apiKey, url.QueryEscape(apiKey), strings.ReplaceAll(apiKey, "/", `\/`))
				packed.Close()
				w.Header().Set("X-Late", apiKey)
			})
			var early []textproto.MIMEHeader
			ctx := httptrace.WithClientTrace(r.Context(), &httptrace.ClientTrace{Got1xxResponse: func(_ int, h textproto.MIMEHeader) error {
				early = append(early, h)
				return nil
			}})
			resp, err := r.open(ctx, "/a", nil, "Accept-Encoding", "br, gzip")
			r.must(err)
			body, err := io.ReadAll(resp.Body)
			r.must(errors.Join(err, resp.Body.Close()))
			all := fmt.Sprint(early, resp.Header, string(body), resp.Trailer)
			if resp.StatusCode != status || strings.Contains(all, "0123456789") || !strings.HasPrefix(string(body), "****") || resp.Trailer.Get("X-Late") == "" {
				t.Errorf("the client got %d %s", resp.StatusCode, all)
			}
			if strings.Contains(all, "account-123") != (status == http.StatusOK) {
				t.Errorf("a header that may be no secret must be hidden in errors alone: %d %s", status, body)
			}
		}
	})
}

func TestAnErrorThatCannotBeReadLosesItsBody(t *testing.T) {
	withRig(t, perSecond(100), func(r *rig) {
		r.answer(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Encoding", "br")
			w.WriteHeader(http.StatusForbidden)
			_, _ = io.WriteString(w, "packed")
		})
		if got := r.get("/a"); got.StatusCode != http.StatusForbidden || got.text != "" {
			t.Errorf("got %d %q", got.StatusCode, got.text)
		}
	})
}

func TestAFailureToConnectShowsNoSecret(t *testing.T) {
	withRig(t, perSecond(100), func(r *rig) {
		r.handler.transport.DialContext = func(context.Context, string, string) (net.Conn, error) { return nil, errors.New("refused " + apiKey) }
		got := r.get("/a")
		if r.wantProblem(got, http.StatusBadGateway, "refused"); strings.Contains(got.text, "0123456789") {
			t.Errorf("got %s", got.text)
		}
	})
}

func TestASecretIsMaskedWhereverTheReplyIsCut(t *testing.T) {
	const text, want = "ab abababab1 abababababab1 abababab1abababab1 abab", "ab ********* abab********* ****************** abab"
	for cut := range text {
		source := io.MultiReader(strings.NewReader(text[:cut]), iotest.DataErrReader(strings.NewReader(text[cut:])))
		got, err := io.ReadAll(&maskedBody{source: io.NopCloser(source), mask: newMask([]string{"abababab1"})})
		if string(got) != want || err != nil {
			t.Errorf("cut at %d: %q, %v", cut, got, err)
		}
	}
	if err := iotest.TestReader(&maskedBody{source: io.NopCloser(strings.NewReader(text)), mask: newMask([]string{"abababab1"})}, []byte(want)); err != nil {
		t.Error(err)
	}
}

func TestEventsPassAsTheyCome(t *testing.T) {
	for _, packs := range []bool{false, true} {
		t.Run(fmt.Sprint("gzip ", packs), func(t *testing.T) {
			withRig(t, perSecond(100), func(r *rig) {
				r.route.Limits[0].Settle = "usage.total_tokens"
				r.answer(func(w http.ResponseWriter, _ *http.Request) {
					w.Header().Set("Content-Type", "text/event-stream")
					packed := gzip.NewWriter(w)
					for i := range 3 {
						if event := fmt.Sprintf("data: %d\n", i); packs {
							w.Header().Set("Content-Encoding", "gzip")
							_, _ = io.WriteString(packed, event)
							_ = packed.Flush()
							flush(w, "")
						} else {
							flush(w, event)
						}
						time.Sleep(time.Minute)
					}
				})
				resp, err := r.open(r.Context(), "/a", nil)
				r.must(err)
				defer resp.Body.Close()
				for i, lines := 0, bufio.NewScanner(resp.Body); i < 3; i++ {
					if lines.Scan(); lines.Text() != fmt.Sprint("data: ", i) || time.Since(r.start).Truncate(time.Second) != time.Duration(i)*time.Minute {
						t.Errorf("event %d is %q, after %v", i, lines.Text(), time.Since(r.start))
					}
				}
			})
		})
	}
}

func TestACallIsNeverSentTwice(t *testing.T) {
	withRig(t, perHour(100), func(r *rig) {
		r.get("/a") // leaves an idle connection, after whose loss net/http would repeat a GET
		r.answer(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
		r.wantProblem(r.get("/a"), http.StatusBadGateway, "never sends a call twice")
		r.wantCalls(2)
		r.wantUsed("", 2)
	})
}
