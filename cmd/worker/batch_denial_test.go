package main

import (
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/sluice/sluice/internal/testkit/mockapi"
)

func TestAWrongKeyStopsABatchAtOnceAndCostsNoLine(t *testing.T) {
	for name, store := range map[string]string{"journal": "", "Redis": shared} {
		t.Run(name, func(t *testing.T) {
			var refused atomic.Int64
			var mended atomic.Bool
			api := mockapi.New(mockapi.Config{})
			s := newSite(t, store+"concurrency: 4\n"+limited("{rate: 5000/s}"), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if mended.Load() {
					api.ServeHTTP(w, r)
					return
				}
				refused.Add(1)
				http.Error(w, "bad token", http.StatusUnauthorized)
			}))
			s.write("in.jsonl", numbered(200))
			const command = journaled + " --id b"
			s.start(command).exits(1, "stopped before any success", "refusing the credentials", "bad token")
			if n := refused.Load(); n > 40 {
				t.Errorf("%d calls were refused", n)
			}
			mended.Store(true)
			s.start(command).exits(0, "200 done")
			s.calledOnceEach(api, 200)
		})
	}
}
