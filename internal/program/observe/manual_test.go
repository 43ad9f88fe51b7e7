package observe_test

import (
	"context"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/program/observe"
	"github.com/sluice/sluice/internal/telemetry"
)

func TestTheManualNamesEveryMetricAndNoOther(t *testing.T) {
	setEnv(t)
	tel := work(t, true)
	defer shutDown(t, tel)
	tasks, err := telemetry.NewTasks(tel.TracerProvider, tel.MeterProvider, tel.Propagator)
	if err != nil {
		t.Fatal(err)
	}
	limiter, err := telemetry.NewLimiter(tel.MeterProvider, false, func() (none telemetry.LimiterSnapshot) { return none })
	if err != nil {
		t.Fatal(err)
	}
	stop, err := tasks.ObserveLoad(1, func(context.Context) ([]telemetry.QueueLoad, error) {
		return []telemetry.QueueLoad{{Queue: "default", Held: map[string]int64{"hours": 0}}}, nil
	})
	if err != nil {
		t.Fatal(err)
	}
	defer stop()
	tasks.Outcome(t.Context(), "default", "mail:send", telemetry.Failed)
	limiter.WouldHold(t.Context(), "mail", "acme", 1)
	limiter.Replied(t.Context(), "mail", http.StatusOK)
	limiter.CallTook(t.Context(), "mail", time.Second)

	_, page := get(t, serve(t, observe.Site{Metrics: tel.Metrics}), "/metrics")
	manual, err := os.ReadFile("../../../docs/monitoring.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, metric := range regexp.MustCompile(`# TYPE (sluice_\w+)`).FindAllStringSubmatch(page, -1) {
		if !strings.Contains(string(manual), "`"+metric[1]+"`") {
			t.Errorf("the manual lacks %s", metric[1])
		}
	}
	for _, name := range regexp.MustCompile("`(sluice_\\w+)`").FindAllStringSubmatch(string(manual), -1) {
		if !strings.Contains(page, name[1]) {
			t.Errorf("the manual names %s, which is not exported", name[1])
		}
	}
}
