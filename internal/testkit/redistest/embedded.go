package redistest

import (
	"io"
	"net"
	"sync"
	"testing"

	"github.com/sluice/sluice/internal/program/embedded"
)

// serveEmbedded starts an embedded store and gives it a loopback port, which a child process or a proxy needs.
func serveEmbedded(t testing.TB) (addr string) {
	t.Helper()
	store, err := embedded.Start()
	if err != nil {
		t.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		store.Close()
		t.Fatal(err)
	}
	var relays sync.WaitGroup
	t.Cleanup(func() {
		listener.Close()
		store.Close()
		relays.Wait()
	})
	relay := func(to, from net.Conn) {
		defer to.Close()
		_, _ = io.Copy(to, from) // either end may hang up
	}
	relays.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := store.Options().Dialer(t.Context(), "", "")
			if err != nil {
				client.Close()
				return
			}
			relays.Go(func() { relay(server, client) })
			relays.Go(func() { relay(client, server) })
		}
	})
	return listener.Addr().String()
}
