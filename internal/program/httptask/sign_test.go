package httptask

import (
	"bufio"
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"
)

func TestEachAttemptIsSignedWithItsOwnTimeAndTheSameID(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		task := newTask(t, "http://hook.test/")
		task.Sign = LiveText{{Text: "whsec_c2l4dGVlbiBieXRlcyBhbmQgdGhlbiBzb21l"}}
		handler := NewHandler(nil, 1, slog.New(slog.DiscardHandler))
		defer handler.Close()
		handler.DialWith(func(context.Context, string, string) (net.Conn, error) {
			ours, theirs := net.Pipe()
			go func() {
				defer theirs.Close()
				if req, err := http.ReadRequest(bufio.NewReader(theirs)); err == nil {
					fmt.Fprintf(theirs, "HTTP/1.0 200 OK\r\n\r\n%s %s", req.Header.Get("Webhook-Id"), req.Header.Get("Webhook-Timestamp"))
				}
			}()
			return ours, nil
		})
		for range 2 {
			time.Sleep(time.Hour)
			reply, err := handler.call(t.Context(), task, "id-1", nil)
			if want := fmt.Sprint("id-1 ", time.Now().Unix()); string(reply) != want {
				t.Errorf("the receiver got %q (%v), want %q", reply, err, want)
			}
		}
	})
}
