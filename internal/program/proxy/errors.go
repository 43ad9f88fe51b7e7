package proxy

import (
	"context"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/sluice/sluice/internal/problem"
	"github.com/sluice/sluice/internal/redact"
	"github.com/sluice/sluice/throttle"
)

func badRequest(detail string) *problem.Problem {
	return &problem.Problem{Status: http.StatusBadRequest, Detail: detail}
}

func unavailable(why string) *problem.Problem {
	return &problem.Problem{Status: http.StatusServiceUnavailable, Detail: why + ", so the call was not made", RetryAfter: time.Second}
}

// A noReplyError is why the API gave no reply. Its text has no secrets, since the breaker stores it.
type noReplyError struct {
	text    string
	timeout bool
}

func (e *noReplyError) Error() string   { return e.text }
func (e *noReplyError) Timeout() bool   { return e.timeout }
func (e *noReplyError) Temporary() bool { return false }

func (c *call) noReply(cause error) error {
	network, ok := errors.AsType[net.Error](cause)
	return &noReplyError{text: redact.Printable(c.hide(cause.Error())), timeout: ok && network.Timeout()}
}

// hide takes the route's secrets out of text that the API or the network wrote.
func (c *call) hide(text string) string {
	return newMask(c.to.Credentials, c.to.PossibleSecrets()).text(c.to.Hide(text))
}

// explain gives the answer to a call that has no reply to pass on.
func (c *call) explain(err error) *problem.Problem {
	c.stopWaiting()
	if c.ctx.Err() != nil {
		err = context.Cause(c.ctx)
	}
	if p, ok := errors.AsType[*problem.Problem](err); ok {
		return p
	}
	if failed, ok := errors.AsType[*noReplyError](err); ok {
		p := &problem.Problem{Status: http.StatusBadGateway, Detail: "the API gave no reply: " + failed.text}
		if failed.timeout {
			p.Status = http.StatusGatewayTimeout
		}
		return p
	}
	limited, isLimited := errors.AsType[*throttle.LimitedError](err)
	switch {
	case c.ctx.Err() != nil:
		return badRequest("the client has closed its side of the connection")
	case errors.Is(err, throttle.ErrCostTooHigh), errors.Is(err, throttle.ErrInvalidNeed):
		return badRequest(err.Error())
	case isLimited && !errors.Is(err, throttle.ErrUnavailable):
		return c.gaveUp(limited.Refusal)
	case errors.Is(err, errNeverAtFront):
		return c.gaveUp(throttle.Refusal{})
	}
	return c.cannotCount(err)
}

func (c *call) cannotCount(err error) *problem.Problem {
	return c.unavailableFor(err, "the limits cannot be counted at present")
}

// unavailableFor gives the cause only to the log, since it may name hosts and users.
func (c *call) unavailableFor(cause error, why string) *problem.Problem {
	c.failureLog.Do(func() { c.Log.Warn("the proxy turns calls away", "proxy", c.name, "error", cause) })
	return unavailable(why)
}
