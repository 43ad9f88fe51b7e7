package clock

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/limit/pipe"
)

const (
	// RecordTTL is the TTL that the record has at the time that it holds.
	RecordTTL = 48 * time.Hour
	// IdleInterval is how often a worker that admits nothing has to call Sync.
	IdleInterval = 5 * time.Second
	// LeaseTTL outlasts that. The record keeps time while nobody holds the lease.
	LeaseTTL = IdleInterval + 1500*time.Millisecond

	// In microseconds.
	slewStep      = 250    // the most that the holder moves the record in one Sync
	slewDeadBand  = 3000   // the holder leaves a record that is this close to the reference
	stepTolerance = 25_000 // a record further behind than this has stepped back
)

var (
	//go:embed read.lua
	readSource string
	//go:embed adjust.lua
	adjustSource string

	readScript   = redis.NewScript(readSource)
	adjustScript = redis.NewScript(adjustSource)

	errRecordUnstable = errors.New("the clock's record keeps changing")
)

type reading struct {
	record string // empty if Redis has none
	age    time.Duration
	offset anchor
}

// Sync anchors this process to the shared clock. With wantLease it also takes or
// renews the lease if it can. The lease's holder moves the record a small step
// toward the reference clock, so call Sync with wantLease at most once a second.
func (c *Clock) Sync(ctx context.Context, wantLease bool) error {
	select {
	case c.syncing <- struct{}{}:
		defer func() { <-c.syncing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if c.anchor.Load() == nil {
		// A first call also connects and loads its script. Its time would widen the anchor, and every token would count that much longer.
		if _, err := c.read(ctx, false); err != nil {
			return err
		}
	}
	for range 4 {
		r, err := c.read(ctx, wantLease)
		if err != nil {
			return err
		}
		repair, needed, err := c.repairFor(ctx, r)
		if err != nil {
			return err
		}
		if !needed {
			c.narrowAnchor(r.offset)
			return c.maintainRecord(ctx, r, wantLease && c.Lease().Holder == c.name)
		}
		if err := c.adjust(ctx, r, repair); err != nil {
			return err
		}
	}
	return errRecordUnstable
}

func (c *Clock) read(ctx context.Context, wantLease bool) (reading, error) {
	var lease time.Duration
	if wantLease {
		lease = LeaseTTL
	}
	sent := time.Since(c.start)
	reply, err := c.pipe.Run(ctx, pipe.Call{
		Script: readScript, Keys: c.keys,
		Args: []any{RecordTTL.Milliseconds(), lease.Milliseconds(), c.name},
	}).Slice()
	if err != nil {
		return reading{}, err
	}
	received := time.Since(c.start)
	record, _ := reply[0].(string)
	age, _ := reply[1].(int64)
	holder, _ := reply[2].(string)
	leaseLeft, _ := reply[3].(int64)
	c.lease.Store(&Lease{Holder: holder, Age: LeaseTTL - time.Duration(max(leaseLeft, 0))*time.Millisecond})
	if record == "" {
		return reading{}, nil
	}
	base, err := strconv.ParseInt(record, 10, 64)
	if err != nil {
		return reading{}, fmt.Errorf("the clock's record %s is not a number", c.keys[0])
	}
	// Redis counts whole milliseconds, at some moment between sending and receiving.
	shared := base + age*1000
	offset := anchor{shared - received.Microseconds(), shared + 1000 - sent.Microseconds(), received}
	return reading{record, time.Duration(age) * time.Millisecond, offset}, nil
}

// repairFor tells what to write when the record is missing or has stepped
// back. A repair only moves time forward, so two processes never undo each other's.
func (c *Clock) repairFor(ctx context.Context, r reading) (repair int64, needed bool, err error) {
	known := c.anchor.Load()
	switch {
	case r.record == "" && known != nil:
		return c.Now().UnixMicro(), true, nil
	case r.record == "":
		reference, err := c.reference(ctx)
		return time.Since(c.start).Microseconds() + reference.middle(), true, err
	case known != nil && known.widenedTo(r.offset.at).low-r.offset.high > stepTolerance:
		return known.middle() - r.offset.middle(), true, nil
	}
	return 0, false, nil
}

// narrowAnchor keeps what the anchor and a new reading agree on, so that a slow reply costs no precision.
func (c *Clock) narrowAnchor(offset anchor) {
	if known := c.anchor.Load(); known != nil {
		widened := known.widenedTo(offset.at)
		if low, high := max(widened.low, offset.low), min(widened.high, offset.high); low <= high {
			offset.low, offset.high = low, high
		}
	}
	c.anchor.Store(&offset)
}

// maintainRecord renews the record's TTL once half of it has passed. The lease's
// holder also moves the record a step toward the reference clock.
func (c *Clock) maintainRecord(ctx context.Context, r reading, holder bool) error {
	var slew int64
	if holder {
		reference, err := c.reference(ctx)
		if err != nil {
			return err
		}
		switch shared := c.anchor.Load(); {
		case reference.low-shared.high > slewDeadBand:
			slew = slewStep
		case shared.low-reference.high > slewDeadBand:
			slew = -slewStep
		}
	}
	if slew == 0 && r.age <= RecordTTL/2 {
		return nil
	}
	return c.adjust(ctx, r, slew)
}

// reference reads the clock that shared time follows: Redis's TIME, or this
// machine's wall clock if Redis denies TIME.
func (c *Clock) reference(ctx context.Context) (anchor, error) {
	sent := time.Since(c.start)
	now, err := c.pipe.Time(ctx)
	var denied redis.Error
	if errors.As(err, &denied) {
		now, err = time.Now(), nil
	}
	received := time.Since(c.start)
	return anchor{now.UnixMicro() - received.Microseconds(), now.UnixMicro() - sent.Microseconds(), received}, err
}

func (c *Clock) adjust(ctx context.Context, r reading, micros int64) error {
	return c.pipe.Run(ctx, pipe.Call{
		Script: adjustScript, Keys: c.keys[:1],
		Args: []any{RecordTTL.Milliseconds(), r.record, micros},
	}).Err()
}
