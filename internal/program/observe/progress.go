package observe

import (
	"io"
	"net/http"
	"sync"
	"time"
)

// whileProgressing replaces the server's deadlines for a whole request with one for each read and write.
// So a request may wait or stream for any time, and a client that stalls is still cut off.
func whileProgressing(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		conn := http.NewResponseController(w)
		reply := &progressWriter{ResponseWriter: w, conn: conn}
		defer reply.extend() // the server sends what is buffered once the handler has returned
		if r.Body != http.NoBody {
			body := &progressReader{ReadCloser: r.Body, reply: reply}
			defer body.end()
			r = r.WithContext(r.Context()) // a copy, since the server looks at its own request's body
			r.Body = body
		}
		next.ServeHTTP(reply, r)
	})
}

type progressWriter struct {
	http.ResponseWriter
	conn *http.ResponseController
}

func (w *progressWriter) extend() { _ = w.conn.SetWriteDeadline(time.Now().Add(writeTimeout)) }

func (w *progressWriter) Write(p []byte) (int, error) {
	w.extend()
	return w.ResponseWriter.Write(p)
}

func (w *progressWriter) FlushError() error {
	w.extend()
	return w.conn.Flush()
}

func (w *progressWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

type progressReader struct {
	io.ReadCloser
	reply *progressWriter

	mu sync.Mutex // a transport may still read when the handler has returned
	// Past the body's end, the server reads to notice a client that leaves, and would take a deadline for that.
	ended bool
}

func (b *progressReader) Read(p []byte) (int, error) {
	b.mu.Lock()
	if !b.ended {
		_ = b.reply.conn.SetReadDeadline(time.Now().Add(readTimeout))
		b.reply.extend() // the first read may write "100 Continue"
	}
	b.mu.Unlock()
	n, err := b.ReadCloser.Read(p)
	if err != nil {
		b.end()
	}
	return n, err
}

func (b *progressReader) end() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.ended = true
}
