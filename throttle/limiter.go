package throttle

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"regexp"
	"slices"

	"github.com/redis/go-redis/v9"
	"go.opentelemetry.io/otel/metric"

	"github.com/sluice/sluice/internal/keys"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/supported"
)

// Config declares a limiter's limits. Processes with the same Redis and Prefix share the limits of the same name.
type Config struct {
	// Limits are by name. A name is 1 to 64 letters, digits or any of _ . : / -
	Limits map[string]Limit
	// Prefix starts every key in Redis. The default is "sluice".
	Prefix string
	// Logger defaults to [slog.Default].
	Logger *slog.Logger
	// MeterProvider defaults to OpenTelemetry's global one.
	MeterProvider metric.MeterProvider
	// KeyLabels labels some metrics with the key. Use it only with few keys that are no secret.
	KeyLabels bool
}

// Limiter admits calls under limits that it shares with other processes. It
// is safe for concurrent use. Make one with [New].
type Limiter admit.Handle

func (l *Limiter) core() *admit.Limiter { return admit.Of(l) }

var validName = regexp.MustCompile(`^[\pL\pN_.:/-]{1,64}$`)

// New checks and copies the config, and makes no Redis call. The client is
// never changed or closed, and must not be a [redis.Ring]. Call [Limiter.Close] when done.
func New(rdb redis.UniversalClient, cfg Config) (*Limiter, error) {
	if rdb == nil {
		return nil, errors.New("throttle: the Redis client is nil")
	}
	if err := supported.Client(rdb); err != nil {
		return nil, fmt.Errorf("throttle: %w", err)
	}
	prefix := cmp.Or(cfg.Prefix, keys.DefaultPrefix)
	if err := keys.CheckPrefix(prefix); err != nil {
		return nil, fmt.Errorf("throttle: %w", err)
	}
	declarations := map[string]limit.Declaration{}
	for _, name := range slices.Sorted(maps.Keys(cfg.Limits)) {
		if !validName.MatchString(name) {
			return nil, fmt.Errorf("throttle: limit %q: %w", name, errors.New("a name is 1 to 64 letters, digits or any of _ . : / -"))
		}
		declaration, err := cfg.Limits[name].declare()
		if err != nil {
			return nil, fmt.Errorf("throttle: limit %q: %w", name, err)
		}
		for i, reply := range cfg.Limits[name].Replies {
			if _, declared := cfg.Limits[reply.Limit]; reply.Limit != "" && !declared {
				return nil, fmt.Errorf("throttle: limit %q: %w", name, fieldErrorf("replies", "rule %d: no limit is named %q", i+1, reply.Limit))
			}
		}
		declarations[name] = declaration
	}
	core, err := admit.New(rdb, admit.Config{
		Limits: declarations, Space: keys.Space(prefix), Logger: cmp.Or(cfg.Logger, slog.Default()),
		MeterProvider: cfg.MeterProvider, KeyLabels: cfg.KeyLabels,
	})
	if err != nil {
		return nil, fmt.Errorf("throttle: %w", err)
	}
	return (*Limiter)(core.Handle()), nil
}

// Close gives back unspent tokens and stops the limiter's goroutines. Slots
// that are still held lapse within seconds. Later calls give [ErrUnavailable].
func (l *Limiter) Close() { l.core().Close() }
