package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/duration"
	"github.com/sluice/sluice/internal/limit/inforce"
	"github.com/sluice/sluice/internal/program/config"
	"github.com/sluice/sluice/internal/status/statusview"
	"github.com/sluice/sluice/throttle"
)

// Limit is the group of commands that change a limit while workers run.
type Limit struct {
	Set    setLimit    `cmd:"" help:"Replace the config's rates, concurrency, weight, reserve or mode until reset."`
	Reset  resetLimit  `cmd:"" help:"Go back to the config's values, and forget learnt rates and open breakers: with no --key, of every key and task type."`
	Pause  pauseLimit  `cmd:"" help:"Admit nothing until resumed."`
	Resume resumeLimit `cmd:"" help:"End your pause, and the API's: with no --key, the API's pauses of every key."`
}

// LimitArg names the limit, or the one key of it, that a command acts on.
type LimitArg struct {
	FleetFlags
	Key  *string `placeholder:"KEY" help:"Act on this key only."`
	Name string  `arg:"" help:"The limit's name."`
}

// change applies a change, and prints what is then in force.
func (a LimitArg) change(ctx context.Context, apply func(l *throttle.Limiter, key string) error) error {
	key, subject := "", a.Name
	if a.Key != nil {
		// An empty key may come from an unset shell variable, and must not mean every key.
		if key = *a.Key; key == "" {
			return errors.New("--key is empty; leave it out to act on the whole limit")
		}
		subject += fmt.Sprintf(", key %q", key)
	}
	return a.with(ctx, func(s *fleetSession) error {
		if _, err := s.limit(a.Name); err != nil {
			return err
		}
		if err := s.loadLiveChanges(ctx); err != nil {
			return err
		}
		wasObserved := isObserved(s.limiter, a.Name)
		if err := apply(s.limiter, key); err != nil {
			return err
		}
		usage, err := s.limiter.Usage(ctx, a.Name, key)
		if err != nil {
			return fmt.Errorf("the change is stored, but cannot be read back: %w", err)
		}
		if usage.Tier != "" {
			subject += fmt.Sprintf(", tier %q", usage.Tier)
		}
		state := describeState(usage)
		if wasObserved && usage.Mode != throttle.Observe {
			state += "; enforced from now on"
		}
		printLine("%s: %s %s", subject, statusview.Bounds(boundsOf(s.limiter, a.Name, key, usage)), state)
		return nil
	})
}

func describeState(usage throttle.Usage) string {
	text := "(as declared)"
	if usage.Live {
		text = "(set live)"
	}
	if usage.Mode == throttle.Observe {
		text += "; " + statusview.NotEnforced
	}
	if breakerOpen(usage.API) {
		text += "; " + statusview.Outage(*usage.API)
	} else if condition := statusview.Condition(usage.API); condition != "" {
		text += "; " + condition
	}
	switch pause := usage.Pause; {
	case pause == nil:
		return text
	case pause.Until.IsZero():
		return text + "; paused until resumed"
	default:
		return text + "; paused until " + pause.Until.Local().Format(time.RFC3339)
	}
}

// TierArg is a LimitArg that may name a tier in place of a key.
type TierArg struct {
	LimitArg
	Tier *string `placeholder:"TIER" help:"Act on this tier only."`
}

// changeTier applies a change to the tier, and prints what is then in force.
func (a TierArg) changeTier(ctx context.Context, apply func(l *throttle.Limiter, tier string) error) error {
	tier := *a.Tier
	switch {
	case a.Key != nil:
		return errors.New("give --key or --tier, not both")
	case tier == "":
		return errors.New("--tier is empty; leave it out to act on the whole limit")
	}
	return a.with(ctx, func(s *fleetSession) error {
		limit, err := s.limit(a.Name)
		if err != nil {
			return err
		}
		if err := s.loadLiveChanges(ctx); err != nil {
			return err
		}
		before := inforce.Tiers(s.limiter, a.Name)
		if err := apply(s.limiter, tier); err != nil {
			return err
		}
		_, declared := limit.Tiers[tier]
		_, existed := before[tier]
		bounds, exists := inforce.Tiers(s.limiter, a.Name)[tier]
		switch {
		case !exists && !existed:
			return fmt.Errorf("limit %q has no tier %q; its tiers are %q", a.Name, tier, slices.Sorted(maps.Keys(before)))
		case !exists:
			printLine("%s, tier %q: removed; its keys get the limit's own values", a.Name, tier)
			return nil
		case !declared:
			fmt.Fprintf(os.Stderr, "warning: the config does not declare the tier %q, only %q. If the name is a mistake, limit reset --tier removes it.\n",
				tier, slices.Sorted(maps.Keys(limit.Tiers)))
		}
		text := statusview.Bounds(bounds)
		if isObserved(s.limiter, a.Name) {
			text += "; " + statusview.NotEnforced
		}
		printLine("%s, tier %q: %s", a.Name, tier, text)
		return nil
	})
}

type setLimit struct {
	TierArg
	Rate        []string `placeholder:"200/1s" sep:"none" help:"A rate; repeat the flag for each window."`
	Concurrency *int     `placeholder:"N" help:"How many tasks may run at once."`
	Weight      *string  `placeholder:"N" help:"The key's or tier's share of the limits that it waits for beside others."`
	Reserve     *string  `placeholder:"20%" help:"The part of each rate, and of the concurrency, that only urgent tasks may use."`
	Mode        *string  `placeholder:"enforce|observe" enum:"enforce,observe" help:"With observe, the whole limit admits everything and counts what it would have held."`
}

func (c *setLimit) Run(ctx context.Context) error {
	override, err := c.override()
	if err != nil {
		return err
	}
	if c.Tier != nil {
		return c.changeTier(ctx, func(l *throttle.Limiter, tier string) error { return l.SetTier(ctx, c.Name, tier, override) })
	}
	return c.change(ctx, func(l *throttle.Limiter, key string) error { return l.Set(ctx, c.Name, key, override) })
}

// override reads the flags that give values.
func (c *setLimit) override() (o throttle.Override, err error) {
	switch wholeLimit := c.Key == nil && c.Tier == nil; {
	case len(c.Rate) == 0 && c.Concurrency == nil && c.Weight == nil && c.Reserve == nil && c.Mode == nil:
		return o, errors.New("give --rate, --concurrency, --weight, --reserve or --mode")
	case c.Concurrency != nil && *c.Concurrency < 1:
		return o, errors.New("--concurrency must be at least 1; to stop everything, use limit pause")
	case c.Weight != nil && wholeLimit:
		return o, errors.New("--weight needs --key or --tier")
	case c.Mode != nil && !wholeLimit:
		return o, errors.New("--mode is for the whole limit; leave out --key and --tier")
	}
	for _, text := range c.Rate {
		rate, err := throttle.ParseRate(text)
		if err != nil {
			return o, fmt.Errorf("--rate: %w", err)
		}
		o.Rates = append(o.Rates, rate)
	}
	if c.Concurrency != nil {
		o.Concurrency = *c.Concurrency
	}
	if c.Weight != nil {
		if o.Weight, err = config.ParseWeight(*c.Weight); err != nil {
			return o, fmt.Errorf("--weight %w", err)
		}
	}
	if c.Reserve != nil {
		share, err := config.ParseReserve(*c.Reserve)
		if err != nil {
			return o, fmt.Errorf("--reserve %w", err)
		}
		o.Reserve = &share
	}
	if c.Mode != nil {
		o.Mode = throttle.Mode(*c.Mode)
	}
	return o, nil
}

type resetLimit struct{ TierArg }

func (c *resetLimit) Run(ctx context.Context) error {
	if c.Tier != nil {
		return c.changeTier(ctx, func(l *throttle.Limiter, tier string) error { return l.ResetTier(ctx, c.Name, tier) })
	}
	return c.change(ctx, func(l *throttle.Limiter, key string) error { return l.Reset(ctx, c.Name, key) })
}

// durationFlag is a flag that takes a duration as the config does, days and weeks included.
type durationFlag time.Duration

func (f *durationFlag) UnmarshalText(text []byte) error {
	d, err := duration.Parse(string(text))
	*f = durationFlag(d)
	return err
}

type pauseLimit struct {
	LimitArg
	For durationFlag `placeholder:"10m" help:"Resume by itself after this long."`
}

func (c *pauseLimit) Run(ctx context.Context) error {
	return c.change(ctx, func(l *throttle.Limiter, key string) error { return l.Pause(ctx, c.Name, key, time.Duration(c.For)) })
}

type resumeLimit struct{ LimitArg }

func (c *resumeLimit) Run(ctx context.Context) error {
	return c.change(ctx, func(l *throttle.Limiter, key string) error { return l.Resume(ctx, c.Name, key) })
}
