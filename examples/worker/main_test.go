package main

import (
	"strings"
	"testing"
	"time"
)

func TestEveryMailIsSentAndTheLargeTenantTakesThreeWindows(t *testing.T) {
	var out strings.Builder
	started := time.Now()
	if err := run(&out); err != nil {
		t.Fatal(err)
	}
	if got := out.String(); strings.Count(got, "acme") != 15 || strings.Count(got, "globex") != 2 || time.Since(started) < 2*time.Second {
		t.Errorf("got:\n%s", got)
	}
}
