package sim

import (
	"bytes"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

// packetsInFlight is how many packets a connection has on their way before its sender waits.
const packetsInFlight = 64

// A socket is a connection to the store on which all arrives a one-way trip late. It fails as TCP does
// when the other end has gone, so that go-redis treats it the same. Only one goroutine may read at a time.
type socket struct {
	net.Conn // to the store
	link     *link

	requests, replies chan packet
	closed            chan struct{}
	close             func()

	unread packet
	timer  *time.Timer

	mu       sync.Mutex
	deadline time.Time // for reads; writes never wait
}

type packet struct {
	data []byte
	due  time.Time
}

func newSocket(l *link, store net.Conn) *socket {
	s := &socket{
		Conn: store, link: l, closed: make(chan struct{}), timer: time.NewTimer(0),
		requests: make(chan packet, packetsInFlight), replies: make(chan packet, packetsInFlight),
	}
	s.close = sync.OnceFunc(func() { close(s.closed) })
	go s.deliverRequests()
	go s.collectReplies()
	return s
}

// deliverRequests hangs up once the socket is closed, and all that was sent before has arrived.
func (s *socket) deliverRequests() {
	defer s.link.change(func() { delete(s.link.conns, s) })
	defer s.Conn.Close()
	deliver := func(p packet) {
		time.Sleep(time.Until(p.due))
		s.link.awaitThaw()
		_, _ = s.Conn.Write(p.data) // collectReplies notices a store that has gone
	}
	for {
		select {
		case p := <-s.requests:
			deliver(p)
		case <-s.closed:
			for range len(s.requests) {
				deliver(<-s.requests)
			}
			return
		}
	}
}

func (s *socket) collectReplies() {
	defer s.close()
	buffer := make([]byte, bufferSize)
	for {
		n, err := s.Conn.Read(buffer)
		if err != nil || s.link.losesReply() {
			return
		}
		s.send(s.replies, buffer[:n])
	}
}

func (s *socket) send(to chan<- packet, data []byte) {
	select {
	case <-s.closed:
		return
	default:
	}
	select {
	case to <- packet{bytes.Clone(data), time.Now().Add(s.link.oneWay)}:
	case <-s.closed:
	}
}

// Write succeeds even on a closed socket. The read that follows finds the end.
func (s *socket) Write(p []byte) (int, error) {
	s.send(s.requests, p)
	return len(p), nil
}

func (s *socket) Read(p []byte) (int, error) {
	for len(s.unread.data) == 0 || time.Now().Before(s.link.thawed(s.unread.due)) {
		if err := s.await(); err != nil {
			return 0, err
		}
	}
	n := copy(p, s.unread.data)
	s.unread.data = s.unread.data[n:]
	return n, nil
}

// await waits for a reply to be sent or, with one on its way, for that to arrive.
func (s *socket) await() error {
	s.mu.Lock()
	until := s.deadline
	s.mu.Unlock()
	if until.IsZero() {
		until = time.Now().Add(time.Hour)
	} else if !time.Now().Before(until) {
		return os.ErrDeadlineExceeded
	}
	replies := s.replies
	if len(s.unread.data) > 0 {
		replies = nil
		if arrives := s.link.thawed(s.unread.due); arrives.Before(until) {
			until = arrives
		}
	}
	s.timer.Reset(time.Until(until))
	select {
	case s.unread = <-replies:
	case <-s.timer.C:
	case <-s.closed:
		return io.EOF
	}
	return nil
}

func (s *socket) Close() error {
	s.close()
	return nil
}

func (s *socket) SetReadDeadline(t time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.deadline = t
	return nil
}

func (s *socket) SetDeadline(t time.Time) error    { return s.SetReadDeadline(t) }
func (s *socket) SetWriteDeadline(time.Time) error { return nil }
