package declared

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/limit/admit"
)

const (
	tidyEvery = 10 * time.Minute
	// farewellPatience bounds a shutdown's wait for Redis. A worker that says nothing soon counts as stopped anyway.
	farewellPatience = 500 * time.Millisecond
)

// A Publisher keeps one worker's declaration in Redis. It is safe for concurrent use.
type Publisher struct {
	limiter *admit.Limiter
	log     *slog.Logger
	latest  atomic.Pointer[publication]
	queues  sync.Map
	changed chan struct{}

	// These belong to Run.
	self     worker
	tidiedAt time.Time
	runs     sync.WaitGroup
}

type publication struct {
	digest, text string
	schedules    map[string]Schedule
	runSchedule  RunSchedule
}

// NewPublisher makes no Redis call.
func NewPublisher(limiter *admit.Limiter, log *slog.Logger, role Role, queues ...string) *Publisher {
	host, _ := os.Hostname() // the process ID is of use without it
	self := worker{id: rand.Text(), Name: fmt.Sprintf("%s:%d", host, os.Getpid()), Role: role}
	p := &Publisher{limiter: limiter, log: log, self: self, changed: make(chan struct{}, 1)}
	for _, queue := range queues {
		p.Serve(queue)
	}
	return p
}

// Declare replaces the declaration. Call it before Run, and at each reload. runSchedule may be nil if there are no schedules.
func (p *Publisher) Declare(d Declaration, runSchedule RunSchedule) {
	text, _ := json.Marshal(d) // a checked declaration always has a JSON form
	sum := sha256.Sum256(text)
	p.latest.Store(&publication{digest: fmt.Sprintf("%x", sum[:16]), text: string(text), schedules: d.Schedules, runSchedule: runSchedule})
	p.reportSoon()
}

// Serve notes a queue of the worker's. It is quick for one that is known.
func (p *Publisher) Serve(queue string) {
	if _, known := p.queues.Load(queue); !known {
		p.queues.Store(queue, true)
		p.reportSoon()
	}
}

func (p *Publisher) reportSoon() {
	select {
	case p.changed <- struct{}{}:
	default:
	}
}

// Run reports until ctx ends, and then says that the worker has stopped. A report is one
// small call. The declaration itself is sent only when it changes, or Redis has lost it.
func (p *Publisher) Run(ctx context.Context) {
	defer p.runs.Wait()
	for {
		select {
		case <-p.changed:
		case <-time.After(reportEvery):
		case <-ctx.Done():
			p.sayFarewell(ctx)
			return
		}
		if err := p.report(ctx); err != nil && ctx.Err() == nil { // the limiter warns of an outage
			p.log.Debug("could not publish the worker's limits", "cause", err)
		}
	}
}

func (p *Publisher) report(ctx context.Context) error {
	latest := p.latest.Load()
	if p.self.digest != latest.digest {
		if _, err := p.limiter.ReadClock(ctx); err != nil {
			return err
		}
		p.self.digest, p.self.Since, p.tidiedAt = latest.digest, p.limiter.Now().UnixMicro(), time.Time{}
	}
	var text string
	if p.tidiedAt.IsZero() { // so that the old declaration goes
		text = latest.text
	}
	reply, err := p.send(ctx, text)
	if err == nil && reply[0] == "missing" {
		reply, err = p.send(ctx, latest.text)
	}
	if err != nil {
		return err
	}
	p.answer(ctx, latest, hashOf(reply[1:]))
	if time.Since(p.tidiedAt) < tidyEvery {
		return nil
	}
	return p.tidy(ctx)
}

// tidy deletes the workers that no longer count. One that was only silent comes back with its next report.
func (p *Publisher) tidy(ctx context.Context) error {
	if _, err := p.limiter.ReadClock(ctx); err != nil { // nothing else keeps an idle Middleware's clock in step
		return err
	}
	workers, _, err := readStored(ctx, p.limiter)
	if err != nil {
		return err
	}
	p.tidiedAt = time.Now()
	if _, gone := sortOut(workers, p.limiter.Now()); len(gone) > 0 {
		_, err = p.send(ctx, "", gone...)
	}
	return err
}

func (p *Publisher) sayFarewell(ctx context.Context) {
	if p.self.digest == "" {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), farewellPatience)
	defer cancel()
	p.self.Stopped = true
	var forget []worker
	if p.self.Role == Batch {
		forget = append(forget, p.self)
	}
	_, _ = p.send(ctx, "", forget...)
}

func (p *Publisher) send(ctx context.Context, text string, forget ...worker) ([]any, error) {
	p.self.Seen, p.self.Queues = p.limiter.Now().UnixMicro(), nil
	for queue := range p.queues.Range {
		p.self.Queues = append(p.self.Queues, queue.(string))
	}
	slices.Sort(p.self.Queues)
	report, _ := json.Marshal(p.self)
	args := []any{p.self.id, p.self.digest, report, text}
	for _, w := range forget {
		args = append(args, w.id)
	}
	return run(ctx, p.limiter, reportScript, args...).Slice()
}
