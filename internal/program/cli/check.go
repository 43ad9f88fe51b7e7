package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/limit/inforce"
	"github.com/sluice/sluice/internal/program/config"
	"github.com/sluice/sluice/internal/program/httptask"
	"github.com/sluice/sluice/internal/program/proxy"
	"github.com/sluice/sluice/internal/redact"
	"github.com/sluice/sluice/internal/status/statusview"
	"github.com/sluice/sluice/throttle"
)

const runsShown = 3

// Check is the check command.
type Check struct{ ConfigFlag }

// Run prints how the config was understood. It connects to nothing, and shows
// no URL or header, since those hold secrets.
func (c *Check) Run(ctx context.Context) error {
	cfg, err := loadToRun(c.Config)
	if err != nil {
		return err
	}
	if cfg.TokenFault != nil {
		return cfg.TokenFault
	}
	limiter, err := config.Offline(cfg.Limits)
	if err != nil {
		return err
	}
	defer limiter.Close()
	switch {
	case cfg.Redis == nil && len(cfg.Tasks) == 0 && len(cfg.Proxies) > 0:
		printLine("redis: none, so one process keeps the proxy's limits by itself")
	case cfg.Redis == nil:
		printLine("redis: none, so only batch can use this config")
	default:
		printLine("redis: %s", cfg.Redis)
	}
	if cfg.LimitsRedis != nil {
		printLine("limits_redis: %s", cfg.LimitsRedis)
	}
	for _, name := range slices.Sorted(maps.Keys(cfg.Limits)) {
		printLimit(limiter, name, cfg.Limits[name])
	}
	for _, name := range slices.Sorted(maps.Keys(cfg.Tasks)) {
		task := cfg.Tasks[name]
		printLine("task %s: %s, queue %s, %s", name, task.Method, task.Queue, describeTaskLimits(task.Limits))
		if l := task.Lookup; l != nil {
			printLine("  takes %s from %s by %s, which has %d rows", strings.Join(task.Columns(), ", "), l.Rows.File().Path(), l.By, l.Rows.File().Len())
		}
		printPolicy(task.Policy)
		if task.Notify != nil {
			printLine("  enqueues %s when it ends", task.Notify.Type)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(cfg.Proxies)) {
		route := cfg.Proxies[name]
		printLine("proxy %s: at %s%[1]s/, waits up to %[3]v, %s", name, proxy.Prefix, route.MaxWait, describeTaskLimits(route.Limits))
	}
	if len(cfg.Proxies) > 0 && cfg.Listen == "" {
		printLine("listen: none, so run needs --listen to serve the proxy")
	}
	for _, name := range slices.Sorted(maps.Keys(cfg.Schedules)) {
		if err := printSchedule(ctx, limiter, name, cfg.Schedules[name]); err != nil {
			return fmt.Errorf("schedule %s: %w", name, err)
		}
	}
	printLine("%s is valid", c.Config)
	return nil
}

func printLine(format string, args ...any) {
	fmt.Println(redact.Printable(fmt.Sprintf(format, args...)))
}

func printLimit(limiter *throttle.Limiter, name string, limit throttle.Limit) {
	text := statusview.Bounds(limiter.InForce(name, ""))
	if limit.Margin > 0 {
		text += fmt.Sprintf(", margin %v", limit.Margin)
	}
	if limit.Adapt != nil && !*limit.Adapt {
		text += ", adapt off"
	}
	if limit.Breaker != nil && !*limit.Breaker {
		text += ", breaker off"
	}
	if limit.Mode == throttle.Observe {
		text += "; " + statusview.NotEnforced
	}
	printLine("limit %s: %s", name, text)
	tiers := inforce.Tiers(limiter, name)
	for _, tier := range slices.Sorted(maps.Keys(tiers)) {
		printLine("  tier %q: %s", tier, statusview.Bounds(tiers[tier]))
	}
	for _, key := range slices.Sorted(maps.Keys(limit.Overrides)) {
		printLine("  key %q: %s", key, describeKey(limiter.InForce(name, key), limit.Overrides[key], len(tiers) > 0))
	}
}

// describeKey shows only a key's own values if the rest depend on its tier.
func describeKey(inForce, own throttle.Override, tiered bool) string {
	if !tiered {
		return statusview.Bounds(inForce)
	}
	if len(own.Rates) > 0 {
		own.Rates = inForce.Rates // with their windows filled in
	}
	return statusview.Bounds(own) + ", whatever its tier"
}

func describeTaskLimits(limits []httptask.Limit) string {
	if len(limits) == 0 {
		return "not limited"
	}
	parts := make([]string, len(limits))
	for i, limit := range limits {
		parts[i] = limit.Name
		if limit.Key != "" {
			parts[i] += " for each " + limit.Key
		}
		if limit.AnyOf != nil {
			parts[i] += " at any of " + strings.Join(limit.AnyOf, ", ")
		}
		if limit.Tier != "" {
			parts[i] += " (tier from " + limit.Tier + ")"
		}
		if limit.Estimate != nil {
			parts[i] += " costing " + limit.Estimate.String()
		} else if limit.Cost != "" {
			parts[i] += " costing " + limit.Cost
		} else if limit.FixedCost > 1 {
			parts[i] += fmt.Sprint(" costing ", limit.FixedCost)
		}
	}
	text := "under " + strings.Join(parts, " and ")
	if isUrgent(limits) {
		return "urgent, " + text
	}
	return text
}

func printPolicy(p httptask.Policy) {
	if p.Expire > 0 {
		printLine("  expires if it has not started after %v", p.Expire)
	}
	if p.Merge != "" {
		printLine("  only the newest that waits runs for each %s", p.Merge)
	}
	if p.Ordered != "" {
		printLine("  one at a time and in order for each %s", p.Ordered)
	}
	if h := p.Hours; p.HasHours() {
		zone := cmp.Or(h.Timezone, "UTC")
		if p.ZonePath != "" {
			zone = "the time zone that the field " + p.ZonePath + " names"
		}
		printLine("  starts from %s to %s, %s, in %s", cmp.Or(h.From, "00:00"), cmp.Or(h.To, "24:00"), cmp.Or(h.Days, "every day"), zone)
	}
}

func printSchedule(ctx context.Context, limiter *throttle.Limiter, name string, s config.Schedule) error {
	printLine("schedule %s: %s, task %s", name, s.Cron, s.Task.Type)
	if s.Notify != nil {
		printLine("  enqueues %s when a run ends", s.Notify.Type())
	}
	next := time.Now()
	for range runsShown {
		next = s.Spec.Next(next)
		printLine("  next run %s", next.Format("Mon 2006-01-02 15:04:05.999 -07:00 MST"))
	}
	if s.File == "" {
		return payloadChecker(limiter, s.Task)(s.PayloadAt(next))
	}
	in, err := openInput(ctx, s.File, s.Format, s.Task, limiter)
	if errors.Is(err, fs.ErrNotExist) {
		printLine("  %s does not exist yet; a run without it fails", s.File)
		return nil
	}
	if err != nil {
		return err
	}
	defer in.close()
	printLine("  %d lines in %s", in.total, s.File)
	return nil
}
