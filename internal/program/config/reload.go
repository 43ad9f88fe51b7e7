package config

import (
	"maps"
	"slices"
)

// Reloaded gives c with the limits, tasks, proxies and schedules of next, and names
// the other settings in which next differs. Those need a restart.
func (c *Config) Reloaded(next *Config) (merged *Config, needRestart []string) {
	for name, same := range map[string]bool{
		"redis":        c.Redis.sameAs(next.Redis),
		"limits_redis": c.LimitsRedis.sameAs(next.LimitsRedis),
		"prefix":       c.Prefix == next.Prefix,
		"concurrency":  c.Concurrency == next.Concurrency,
		"queues":       maps.Equal(c.Queues, next.Queues),
		"listen":       c.Listen == next.Listen,
		"token":        c.Token == next.Token || c.TokenFault != nil && next.TokenFault != nil,
		"key_labels":   c.KeyLabels == next.KeyLabels,
		"log":          c.LogJSON == next.LogJSON && c.LogLevel == next.LogLevel,
	} {
		if !same {
			needRestart = append(needRestart, name)
		}
	}
	slices.Sort(needRestart)
	for _, task := range next.Tasks {
		for _, earlier := range c.Tasks {
			task.KeepTokensOf(&earlier.Task)
		}
	}
	merged = new(*c)
	merged.Limits, merged.Tasks, merged.Schedules = next.Limits, next.Tasks, next.Schedules
	merged.Proxies, merged.Lookups = next.Proxies, next.Lookups
	return merged, needRestart
}
