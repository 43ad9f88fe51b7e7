// Package resend notices when net/http sends a request again by itself, as it does with a GET
// whose idle connection turns out to be dead. It does so once for each idle connection.
package resend

import (
	"context"
	"crypto/tls"
	"net"
	"net/http/httptrace"
	"sync/atomic"
)

// Guard gives a context for one request. admit is called before each time that the request is sent
// again. If it gives an error, the request is not sent, and that error is the context's cause.
// Call release when the reply has been read.
func Guard(ctx context.Context, admit func() error) (guarded context.Context, release func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	var wrote atomic.Bool
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		WroteHeaders: func() { wrote.Store(true) },
		GotConn: func(info httptrace.GotConnInfo) {
			if !wrote.Swap(false) {
				return
			}
			if err := admit(); err != nil {
				cancel(err)
				if !isShared(info.Conn) { // HTTP/1 writes the request before it looks at the context
					_ = info.Conn.Close()
				}
			}
		},
	}), func() { cancel(nil) }
}

func isShared(conn net.Conn) bool {
	secure, ok := conn.(interface{ ConnectionState() tls.ConnectionState })
	return ok && secure.ConnectionState().NegotiatedProtocol == "h2"
}
