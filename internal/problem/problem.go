// Package problem writes the errors of the tasks API and the proxy, as RFC 9457 has them.
package problem

import (
	"encoding/json"
	"net/http"
	"strconv"
	"time"
)

// ContentType is that of every problem.
const ContentType = "application/problem+json"

// A Problem is why Sluice did not do what a request asked.
type Problem struct {
	Status int    `json:"status"`
	Detail string `json:"detail"`
	// Field is the part of the request that is at fault, if one is.
	Field string `json:"field,omitempty"`
	// RetryAfter is sent as a header, rounded up to whole seconds, unless it is zero.
	RetryAfter time.Duration `json:"-"`
}

func (p *Problem) Error() string { return p.Detail }

// Write sends the problem as the whole reply.
func (p *Problem) Write(w http.ResponseWriter) { p.write(w, nil) }

// WriteForSDK is Write with the detail repeated as error.message, which is all that some vendors' SDKs show.
func (p *Problem) WriteForSDK(w http.ResponseWriter) {
	p.write(w, map[string]string{"message": p.Detail})
}

func (p *Problem) write(w http.ResponseWriter, forSDK map[string]string) {
	w.Header().Set("Content-Type", ContentType)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if p.RetryAfter > 0 {
		w.Header().Set("Retry-After", strconv.FormatInt(int64((p.RetryAfter-1)/time.Second+1), 10))
	}
	body, _ := json.Marshal(struct { // it has only text and a number
		Title string `json:"title"`
		*Problem
		ForSDK map[string]string `json:"error,omitempty"`
	}{http.StatusText(p.Status), p, forSDK})
	w.Header().Set("Content-Length", strconv.Itoa(len(body)+1)) // so that a client need not wait for the handler's end
	w.WriteHeader(p.Status)
	_, _ = w.Write(append(body, '\n')) // fails only if the client has gone
}
