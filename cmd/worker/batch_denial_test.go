package main

import (
	"net/http"
	"testing"
)

func TestAWrongKeyStopsABatchAtOnceAndCostsNoLine(t *testing.T) {
	inEachStore(t, func(t *testing.T, store string) {
		badToken := func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "bad token", http.StatusUnauthorized) }
		if n := stopsUntilMended(t, store, "", badToken, "stopped before any success", "refusing the credentials", "bad token"); n > 40 {
			t.Errorf("%d calls were refused", n)
		}
	})
}
