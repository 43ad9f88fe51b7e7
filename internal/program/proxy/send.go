package proxy

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/http/httputil"
	"slices"

	"github.com/sluice/sluice/internal/resend"
	"github.com/sluice/sluice/throttle"
)

// tokenHeaders are where a client puts Sluice's token.
var tokenHeaders = []string{"Authorization", "X-Api-Key"}

// OwnHeaders are those that a config may not set.
var OwnHeaders = []string{"Accept-Encoding", "Connection", "Content-Length", "Transfer-Encoding", "Upgrade"}

// rewrite takes out of the request what is not for the API.
func (c *call) rewrite(r *httputil.ProxyRequest) {
	out := r.Out
	out.URL, out.Host, out.Trailer = c.target(c.to.URL), "", nil
	maps.DeleteFunc(out.Header, func(name string, values []string) bool {
		return slices.Contains(tokenHeaders, name) || slices.ContainsFunc(values, c.hasToken)
	})
	// What follows an upgrade could be neither limited nor masked.
	delete(out.Header, "Connection")
	delete(out.Header, "Upgrade")
	delete(out.Header, "Expect") // our own server has answered it
	switch out.ContentLength = c.body.length; {
	case c.body.length == 0:
		out.Body, out.TransferEncoding = nil, nil
	case c.body.isWhole:
		out.Body, out.TransferEncoding = io.NopCloser(bytes.NewReader(c.body.start)), nil
	default:
		out.Body = io.NopCloser(c.body)
	}
}

var errNotRepeated = errors.New("the connection was closed, and the proxy never sends a call twice")

// send makes a call that has been admitted.
func (c *call) send(admitted *http.Request) (*http.Response, error) {
	if c.stopWaiting(); c.ctx.Err() != nil {
		return nil, c.ctx.Err()
	}
	// The request's own context has hooks that would admit a repeat, and pass on 1xx replies unmasked.
	ctx, _ := resend.Guard(c.ctx, func() error { return errNotRepeated }) // it is released with c.ctx
	req := admitted.WithContext(ctx)
	if member := throttle.Key(admitted.Context()); member != c.member {
		if refused := c.address(member); refused != nil {
			return nil, c.abandon(refused)
		}
		req.URL = c.target(c.to.URL)
	}
	if err := c.noteSpent(); err != nil {
		return nil, c.abandon(c.unavailableFor(err, "the limits' counts cannot be saved"))
	}
	maps.Copy(req.Header, c.to.Header)
	req.Host = req.Header.Get("Host")
	// The transport then asks for gzip and unpacks it, so that the reply can be read on its way.
	delete(req.Header, "Accept-Encoding")
	resp, err := c.transport.RoundTrip(req)
	switch {
	case err == nil:
		return resp, nil
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	}
	return nil, c.noReply(err)
}

// abandon ends a call for a reason of our own, which must not count against the API.
func (c *call) abandon(reason error) error {
	c.cancel(reason)
	return c.ctx.Err()
}

func (c *call) noteSpent() error {
	if c.OnSpend == nil {
		return nil
	}
	c.admittedAt = c.Limiter.Now()
	for _, need := range c.needs {
		if err := c.OnSpend(c.admittedAt, c.atMember(need)); err != nil {
			return err
		}
	}
	return nil
}

func (c *call) atMember(need throttle.Need) throttle.Need {
	if need.AnyOf != nil {
		need.Key, need.AnyOf = c.member, nil
	}
	return need
}
