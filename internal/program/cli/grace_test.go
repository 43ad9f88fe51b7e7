package cli

import (
	"os"
	"regexp"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/program/config"
)

func TestSupervisorsWaitForACallWithTheDefaultTimeout(t *testing.T) {
	cfg, err := config.Parse("c.yaml", []byte("limits: {api: {rate: 1/s}}\ntasks: {call: {url: 'https://api.example', limits: api}}"), os.LookupEnv)
	if err != nil {
		t.Fatal(err)
	}
	longestStop := cfg.Tasks["call"].Timeout + shutdownGrace + connectTimeout // the call, its outcome, and the last telemetry
	for file, setting := range map[string]string{
		"deploy/sluice.service":  `TimeoutStopSec=(\d+)`,
		"deploy/kubernetes.yaml": `terminationGracePeriodSeconds: (\d+)`,
		"docs/deploy.md":         `--stop-timeout (\d+)`,
	} {
		text, err := os.ReadFile("../../../" + file)
		match := regexp.MustCompile(setting).FindSubmatch(text)
		if match == nil {
			t.Fatalf("%s has no %s (%v)", file, setting, err)
		}
		if allowed, _ := time.ParseDuration(string(match[1]) + "s"); allowed <= longestStop {
			t.Errorf("%s allows %v, and a stop can take %v", file, allowed, longestStop)
		}
	}
}
