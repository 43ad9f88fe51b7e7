package httptask

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/limit/follow"
	"github.com/sluice/sluice/internal/limit/hint"
	"github.com/sluice/sluice/internal/resend"
)

const (
	// A call's own timeout is long, for the sake of slow replies. An API that cannot be reached shows sooner.
	connectTimeout = 10 * time.Second
	// A request that crosses the server's closing of an idle connection has no known outcome.
	// Servers keep them for a second or more, so we close first.
	longestIdle = 500 * time.Millisecond
	// An HTTP/2 connection carries every call. One that is silent this long is pinged, and has as long again to answer.
	longestSilence = 10 * time.Second
	// Rules see at least this much of a body, so that a small max_reply cannot hide a failure from them.
	ruleBodyBytes = 64 << 10
)

// NewTransport gives the transport for the calls of tasks, and for those of the proxy.
func NewTransport(idleConnections int) *http.Transport {
	return &http.Transport{
		Proxy:                  http.ProxyFromEnvironment,
		DialContext:            (&net.Dialer{Timeout: connectTimeout}).DialContext,
		TLSHandshakeTimeout:    connectTimeout,
		MaxIdleConnsPerHost:    idleConnections,
		IdleConnTimeout:        longestIdle,
		MaxResponseHeaderBytes: 1 << 20,
		ForceAttemptHTTP2:      true,
		HTTP2:                  &http.HTTP2Config{SendPingTimeout: longestSilence, PingTimeout: longestSilence},
	}
}

// An exchange is all that is known of one request.
type exchange struct {
	// sent means that the request had a connection, so the API may have got it.
	sent bool
	// held is why the limits did not let net/http send the request again.
	held error
	// resp is nil if no reply began. Its body has been read into body, and closed.
	resp *http.Response
	body []byte
	// broken is why there is no reply, or not all of one.
	broken error
	// meaning is what the rules and the vendors' conventions make of the reply.
	meaning follow.Outcome
	// misdirected is why a redirect was not followed, or why the page that it led to is no answer.
	misdirected error
}

// answered tells whether the status stands. That of a success does not without the rest of its reply.
func (x exchange) answered() bool {
	return x.resp != nil && (x.broken == nil || x.resp.StatusCode/100 != 2)
}

func (t *Task) roundTrip(transport http.RoundTripper, req *http.Request) (x exchange) {
	call, sentAt := req.Context(), time.Now()
	var sent atomic.Bool
	ctx, release := resend.Guard(call, func() error {
		admit.CountCall(call, nil, time.Since(sentAt))
		x.held, sentAt = admitFurther(call), time.Now()
		return x.held
	})
	defer release()
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		// net/http looks for another connection only if that is safe, so the latest one is what counts.
		GetConn: func(string) { sent.Store(false) },
		GotConn: func(httptrace.GotConnInfo) { sent.Store(true) },
	})
	req = req.Clone(ctx)
	if user := req.URL.User; user != nil && req.Header.Get("Authorization") == "" {
		password, _ := user.Password()
		req.SetBasicAuth(user.Username(), password)
	}
	if x.resp, x.broken = transport.RoundTrip(req); x.broken == nil {
		x.body, x.broken = t.readBody(x.resp, release)
	}
	if x.sent = sent.Load(); x.broken != nil && call.Err() != nil {
		x.broken = context.Cause(call) // HTTP/2 leaves it out
	}
	if errors.Is(x.broken, io.EOF) {
		x.broken = errors.New("the connection was closed with no reply")
	}
	if x.answered() {
		admit.CountCall(call, x.resp, time.Since(sentAt))
	} else if x.held == nil {
		admit.CountCall(call, nil, time.Since(sentAt))
	}
	return x
}

// admitFurther waits until the task's limits have room for another request.
func admitFurther(ctx context.Context) error {
	refusal, err := admit.AdmitFurther(ctx)
	if refusal.Refused() {
		return limitedError(refusal)
	}
	return err
}

// readBytes is enough to tell a reply that is too long.
func (t *Task) readBytes() int64 { return max(t.MaxReply+1, ruleBodyBytes) }

// readBody calls abort if the body of an error is slow, since its status is what matters and may ask for a pause.
func (t *Task) readBody(resp *http.Response, abort func()) ([]byte, error) {
	const errorPatience = 2 * time.Second
	defer resp.Body.Close()
	if resp.StatusCode/100 != 2 {
		defer time.AfterFunc(errorPatience, abort).Stop()
	}
	body, err := io.ReadAll(io.LimitReader(resp.Body, t.readBytes()))
	if err == nil && int64(len(body)) <= t.MaxReply && endsEarly(resp, body) {
		err = io.ErrUnexpectedEOF
	}
	return body, err
}

// endsEarly finds the cut in a reply that has no length and no chunks, and so ends wherever its connection does.
func endsEarly(resp *http.Response, body []byte) bool {
	endsWithConnection := resp.ProtoMajor == 1 && resp.ContentLength < 0 && len(resp.TransferEncoding) == 0 && !resp.Uncompressed
	isJSON := strings.HasPrefix(resp.Header.Get("Content-Type"), "application/json") && resp.Body != http.NoBody
	return endsWithConnection && isJSON && !json.Valid(body)
}

// observe reports the exchange to the task's limits, and fills in its meaning.
func (t *Task) observe(req *http.Request, x *exchange) {
	switch {
	case x.held != nil:
	case !x.answered():
		admit.TaskCall(req.Context()).ReportNoReply(req.Context(), req, x.broken, t.hide)
	default:
		options := follow.ReplyOptions{Hide: t.hide, Body: x.body}
		for _, rule := range t.Replies {
			options.Rules = append(options.Rules, hint.Rule(rule))
		}
		x.meaning = admit.TaskCall(req.Context()).ReportOnlyCall(req.Context(), x.resp, options)
	}
}
