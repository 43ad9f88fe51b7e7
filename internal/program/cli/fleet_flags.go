package cli

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/sluice/sluice/internal/keys"
	"github.com/sluice/sluice/internal/program/config"
)

// FleetFlags say where a fleet is, for the commands that go by what its workers declare.
// They are pointers, since an empty one, as from an unset shell variable, must not mean another fleet.
type FleetFlags struct {
	Redis       *string `placeholder:"URL" help:"The workers' Redis. The default is the config's, or else $$REDIS_URL."`
	LimitsRedis *string `placeholder:"URL" help:"The Redis of their limits, if that is another."`
	Prefix      *string `placeholder:"TEXT" help:"Their prefix in Redis, if it is not sluice."`
	Config      string  `short:"c" env:"SLUICE_CONFIG" placeholder:"FILE" help:"A YAML config file that says the same. What the workers declare outranks its limits, tasks and schedules."`
}

// with runs a short command against the fleet.
func (f FleetFlags) with(ctx context.Context, command func(*fleetSession) error) error {
	cfg, err := f.load()
	if err != nil {
		return err
	}
	connected, err := connect(ctx, cfg, cfg.Logger(os.Stderr), "")
	if err != nil {
		return err
	}
	defer connected.close()
	s, err := joinFleet(ctx, connected)
	if err != nil {
		return err
	}
	if s.fleet.IsEmpty() && f.Config == "" {
		return fmt.Errorf("no worker has declared its limits in this Redis under the prefix %q: start one, or give its --prefix, --limits-redis or --config", cfg.Prefix)
	}
	return command(s)
}

// load puts the flags over the config, if there is one.
func (f FleetFlags) load() (cfg *config.Config, err error) {
	cfg = &config.Config{Prefix: keys.DefaultPrefix}
	if f.Config != "" {
		if cfg, err = loadConfigWith(config.LoadWithoutSecrets, f.Config); err != nil {
			return nil, err
		}
	}
	if f.Prefix != nil {
		if err := keys.CheckPrefix(*f.Prefix); err != nil {
			return nil, fmt.Errorf("--%w", err)
		}
		cfg.Prefix = *f.Prefix
	}
	if f.LimitsRedis != nil {
		if cfg.LimitsRedis, err = redisAt("--limits-redis", *f.LimitsRedis); err != nil {
			return nil, err
		}
	}
	switch fromEnvironment := os.Getenv("REDIS_URL"); {
	case f.Redis != nil && f.LimitsRedis == nil && cfg.LimitsRedis != nil:
		err = fmt.Errorf("%s has a limits_redis, which may be another fleet's: give --limits-redis with --redis", f.Config)
	case f.Redis != nil:
		cfg.Redis, err = redisAt("--redis", *f.Redis)
	case cfg.Redis != nil:
	case f.Config != "":
		err = lacksRedis(f.Config)
	case fromEnvironment != "":
		cfg.Redis, err = redisAt("REDIS_URL", fromEnvironment)
	default:
		err = errors.New("say where the workers' Redis is, with --redis, REDIS_URL or --config")
	}
	return cfg, err
}

func redisAt(source, url string) (*config.Redis, error) {
	target, err := config.RedisAt(url)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	return target, nil
}
