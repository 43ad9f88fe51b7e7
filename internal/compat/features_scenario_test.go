package compat_test

// This scenario has the features that came with be65697. The recorder
// compiles it against that release, so it may use only that release's API.

import (
	"log/slog"
	"strconv"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

const recordedCheckpoint = "page 2\x00\xff"

// newFeaturesConfig gives the tasks of type "lookup" a rule that fails as lookUp does.
func newFeaturesConfig(t *testing.T, rdb *redis.Client, lookUp func() error) worker.Config {
	log := slog.New(slog.DiscardHandler)
	limiter := must(throttle.New(rdb, throttle.Config{Logger: log, Limits: map[string]throttle.Limit{
		"bank":   {Rates: perHour(100)},
		"crm":    {Rates: perHour(10)},
		"desk":   {Rates: perHour(4), Reserve: 0.5},
		"meter":  {Rates: perHour(10)},
		"plan":   {Rates: perHour(100), Tiers: map[string]throttle.Override{"basic": {Weight: 1}, "gold": {Weight: 3}}},
		"pool":   {Rates: perHour(1)},
		"search": {Rates: perHour(1)},
		"shop":   {Rates: []throttle.Rate{{Count: 600, Per: time.Minute}}},
		"trial":  {Rates: perHour(2), Mode: throttle.Observe},
		"words":  {Rates: perHour(10)},
	}}))
	t.Cleanup(limiter.Close)
	payload := func(task *asynq.Task) (string, error) { return string(task.Payload()), nil }
	cost := func(task *asynq.Task) (int64, error) { return strconv.ParseInt(string(task.Payload()), 10, 64) }
	return worker.Config{
		Limiter: limiter,
		Logger:  log,
		Tasks: worker.Rules{
			"alarm":   {{Limit: "desk", Urgent: true}},
			"crawl":   {{Limit: "crm"}}, // its request is under "search"
			"essay":   {{Limit: "words", Cost: cost}},
			"lookup":  {{Limit: "crm", Key: func(*asynq.Task) (string, error) { return "found", lookUp() }}},
			"nap":     {{Limit: "crm"}},
			"payment": {{Limit: "bank", Key: payload}},
			"report":  {{Limit: "plan", Key: payload, Tier: payload}, {Limit: "pool"}}, // each tenant is named after its tier
			"ticket":  {{Limit: "desk"}},
		},
	}
}
