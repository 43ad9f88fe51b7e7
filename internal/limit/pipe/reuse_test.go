package pipe

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
)

func TestNoCallGetsTheReplyOrTimeoutOfAnEarlierOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := &fakeNode{trip: 100 * time.Millisecond}
		p := open(t, node)
		var callers sync.WaitGroup
		var replies atomic.Int64
		for caller := range 20 {
			callers.Go(func() {
				for i := range 40 {
					key := fmt.Sprint(caller, "-", i)
					expect := func(cmd *redis.Cmd) {
						if replies.Add(1); cmd.Val() != key {
							t.Errorf("call %s got %v", key, cmd)
						}
					}
					call := echo(key)
					call.Late = expect
					// Some callers leave before the reply, and some at the moment when it comes.
					patience := []time.Duration{node.trip / 2, node.trip, time.Hour}[(caller+i)%3]
					ctx, cancel := context.WithTimeout(t.Context(), patience)
					if cmd := p.Run(ctx, call); patience == time.Hour || !errors.Is(cmd.Err(), context.DeadlineExceeded) {
						expect(cmd)
					}
					cancel()
					if i == 20 {
						time.Sleep(2 * Timeout)
					}
				}
			})
		}
		callers.Wait()
		p.Close()
		if sent, _ := p.Counts(); replies.Load() != sent {
			t.Errorf("%d calls were sent, and %d replies were handed on", sent, replies.Load())
		}
	})
}
