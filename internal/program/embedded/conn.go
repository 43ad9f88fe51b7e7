package embedded

import (
	"net"
	"sync"
)

// A bufferedConn is the store's end of a [net.Pipe]. Its writes never wait, as Redis's do not.
// On a bare pipe the first reply to a long pipeline would wait for a client that is still
// writing, and a subscriber that does not read would stop the whole store.
type bufferedConn struct {
	net.Conn

	mu      sync.Mutex
	changed *sync.Cond
	unsent  []byte
	closed  bool
}

func bufferReplies(conn net.Conn) net.Conn {
	c := &bufferedConn{Conn: conn}
	c.changed = sync.NewCond(&c.mu)
	go c.send()
	return c
}

func (c *bufferedConn) Write(reply []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return 0, net.ErrClosed
	}
	c.unsent = append(c.unsent, reply...)
	c.changed.Signal()
	return len(reply), nil
}

// Close drops the replies that the client has not read.
func (c *bufferedConn) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	c.changed.Signal()
	return c.Conn.Close()
}

// send ends when either end of the pipe is closed.
func (c *bufferedConn) send() {
	for {
		if _, err := c.Conn.Write(c.awaitUnsent()); err != nil {
			return
		}
	}
}

func (c *bufferedConn) awaitUnsent() (replies []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.unsent) == 0 && !c.closed {
		c.changed.Wait()
	}
	replies, c.unsent = c.unsent, nil
	return replies
}
