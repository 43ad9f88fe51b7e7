package cli

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/sluice/sluice/internal/program/config"
)

// ConfigFlag is for the commands that need a config.
type ConfigFlag struct {
	Config string `short:"c" required:"" env:"SLUICE_CONFIG" placeholder:"FILE" help:"The YAML config file."`
}

func lacksRedis(file string) error {
	return &config.Error{File: file, Field: "redis", Message: "this command needs a shared store; add a line such as redis: redis://127.0.0.1:6379/0"}
}

// with runs a short command against the config's Redis. The command must call no API, since the API's secrets are not read.
func (f ConfigFlag) with(ctx context.Context, command func(*session) error) error {
	cfg, err := loadConfigWith(config.LoadWithoutSecrets, f.Config)
	if err != nil {
		return err
	}
	if cfg.Redis == nil {
		return lacksRedis(f.Config)
	}
	s, err := connect(ctx, cfg, cfg.Logger(os.Stderr), "")
	if err != nil {
		return err
	}
	defer s.close()
	return command(s)
}

// loadToRun reads a config with the secrets that its calls need.
func loadToRun(file string) (*config.Config, error) { return loadConfigWith(config.Load, file) }

// loadConfigWith prints each of several faults on a line of its own.
func loadConfigWith(load func(file string) (*config.Config, error), file string) (*config.Config, error) {
	cfg, err := load(file)
	if faults, ok := errors.AsType[config.Faults](err); ok {
		fmt.Fprintln(os.Stderr, faults)
		return nil, fmt.Errorf("%s has the faults above", file)
	}
	return cfg, err
}
