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
func (p *Problem) Write(w http.ResponseWriter) {
	w.Header().Set("Content-Type", ContentType)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if p.RetryAfter > 0 {
		w.Header().Set("Retry-After", strconv.FormatInt(int64((p.RetryAfter-1)/time.Second+1), 10))
	}
	w.WriteHeader(p.Status)
	_ = json.NewEncoder(w).Encode(struct { // fails only if the client has gone
		Title string `json:"title"`
		*Problem
	}{http.StatusText(p.Status), p})
}
