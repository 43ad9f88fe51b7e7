// Package redistest gives each test a Redis of its own, on loopback, and removes
// it when the test ends.
//
// It runs the redis-server on PATH, or the program that SLUICE_TEST_REDIS_SERVER
// names, such as valkey-server.
package redistest

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/redis/go-redis/v9"
)

const serverVariable = "SLUICE_TEST_REDIS_SERVER"

// Addr returns the address of an empty store: a real server when one is
// installed, else the embedded store.
func Addr(t testing.TB) string {
	t.Helper()
	if _, err := findServer(); err == nil || serverRequired() {
		return Real(t).Addr
	}
	return serveEmbedded(t)
}

// Client returns a client of an empty store, chosen as [Addr] does.
func Client(t testing.TB) *redis.Client {
	t.Helper()
	return closeLater(t, redis.NewClient(&redis.Options{Addr: Addr(t)}))
}

// ClientInSimulatedTime returns a client for a synctest bubble. It sets no deadlines, since sockets go by real time.
func ClientInSimulatedTime(t testing.TB, addr string) *redis.Client {
	return closeLater(t, redis.NewClient(&redis.Options{Addr: addr, ReadTimeout: -2, WriteTimeout: -2, ConnMaxIdleTime: -1}))
}

// Require skips the test unless a real server is installed. With CI set it fails
// the test instead.
func Require(t testing.TB) {
	t.Helper()
	if _, err := findServer(); err != nil {
		if serverRequired() {
			t.Fatalf("this test needs a real Redis and may not be skipped here: %v", err)
		}
		announceSkip(t)
		t.Skipf("this test needs a real Redis: %v", err)
	}
}

// announceSkip writes to the terminal, if there is one, because go test without
// -v hides all that a passing package prints.
func announceSkip(t testing.TB) {
	if testing.Verbose() {
		return
	}
	if terminal, err := os.OpenFile("/dev/tty", os.O_WRONLY, 0); err == nil {
		defer terminal.Close()
		_, _ = fmt.Fprintf(terminal, "skip\t%s: no redis-server on PATH\n", t.Name())
	}
}

func findServer() (string, error) {
	return exec.LookPath(cmp.Or(os.Getenv(serverVariable), "redis-server"))
}

func serverRequired() bool {
	return os.Getenv("CI") != "" || os.Getenv(serverVariable) != ""
}

func closeLater[C redis.UniversalClient](t testing.TB, client C) C {
	t.Cleanup(func() { _ = client.Close() })
	return client
}
