package httptask

import (
	"net/http"
	"slices"
)

const idempotencyHeader = "Idempotency-Key"

// IsRepeatable tells whether a call that may have been carried out is safe to send again.
func (t *Task) IsRepeatable() bool {
	idempotent := []string{http.MethodGet, http.MethodHead, http.MethodPut, http.MethodDelete}
	_, hasKey := t.Headers[idempotencyHeader]
	return t.Repeatable || hasKey || slices.Contains(idempotent, t.Method)
}
