package throttle

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/testkit/redistest"
)

// fault is what a link does to one batch of calls.
type fault string

const (
	noFault     fault = ""
	lostRequest fault = "lost request"
	lostReply   fault = "lost reply"
	sentAgain   fault = "resend"    // as go-redis does when a connection breaks
	lateCopy    fault = "late copy" // the try on the broken connection arrives after the resend
)

// faultyLink gives one in five of the batches that name a bucket one of its faults.
type faultyLink struct {
	direct *redis.Client
	faults []fault
	copies sync.WaitGroup

	mu     sync.Mutex
	random *rand.Rand
	struck int
}

// throughFaultyLink gives a timeline whose new limiters reach the store through the link.
func (tl timeline) throughFaultyLink(seed uint64, faults ...fault) (timeline, *faultyLink) {
	link := &faultyLink{direct: tl.rdb, faults: faults, random: rand.New(rand.NewPCG(seed, 2))}
	tl.rdb = redistest.ClientInSimulatedTime(tl, tl.rdb.Options().Addr)
	tl.rdb.AddHook(link)
	tl.Cleanup(link.copies.Wait)
	return tl, link
}

func (*faultyLink) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (*faultyLink) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

// ProcessPipelineHook never sleeps: a caller may hold a lock, and simulated time stands still while another waits for that.
func (f *faultyLink) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		fault, delay := f.pick(cmds)
		if fault != lostRequest {
			if err := next(ctx, cmds); err != nil || fault == noFault {
				return err
			}
		}
		switch fault {
		case sentAgain:
			return next(ctx, cmds)
		case lateCopy:
			for _, cmd := range cmds {
				args := slices.Clone(cmd.Args())
				f.copies.Go(func() {
					time.Sleep(delay)
					f.direct.Do(context.Background(), args...)
				})
			}
			return nil
		}
		for _, cmd := range cmds {
			cmd.SetErr(io.ErrUnexpectedEOF)
		}
		return io.ErrUnexpectedEOF
	}
}

func (f *faultyLink) pick(cmds []redis.Cmder) (fault, time.Duration) {
	namesBucket := func(cmd redis.Cmder) bool { return strings.Contains(fmt.Sprint(cmd.Args()...), "sluice:v1:b:{") }
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.faults) == 0 || !slices.ContainsFunc(cmds, namesBucket) || f.random.IntN(5) > 0 {
		return noFault, 0
	}
	f.struck++
	return f.faults[f.random.IntN(len(f.faults))], time.Duration(f.random.IntN(30)) * ms
}

func (f *faultyLink) faultCount() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.struck
}
