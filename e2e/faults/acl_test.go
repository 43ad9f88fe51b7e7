//go:build unix

package faults

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

// documentedACL reads the rules out of the manual, so that they are the ones tested.
func documentedACL(t *testing.T) []string {
	t.Helper()
	page, err := os.ReadFile("../../docs/deploy.md")
	must(t, err)
	rules := regexp.MustCompile("ACL SETUSER sluice on >PASSWORD ([^`]+)").FindSubmatch(page)
	if rules == nil {
		t.Fatal("the page gives no ACL")
	}
	return strings.Fields(string(rules[1]))
}

func newTLSTrial(t *testing.T, extraRules ...string) (*trial, *redistest.TLSServer) {
	t.Helper()
	binary := parallel(t, plainWorker)
	server := redistest.RealTLS(t)
	server.AddUser("sluice", "secret", append(documentedACL(t), extraRules...)...)
	config := fmt.Sprintf("redis: {url: \"rediss://sluice:secret@%s\", tls: {ca: %q}}", server.TLSAddr, server.CertFile)
	return newTrial(t, binary, deployment{workers: config}, mixed(1)), server
}

func TestTLSWithTheDocumentedACL(t *testing.T) {
	tr, server := newTLSTrial(t)
	tr.warmUp()
	operate(tr)
	tr.awaitFullRate()
	tr.finish()
	denials, err := server.Client(t).ACLLog(t.Context(), 100).Result()
	must(t, err)
	for _, denial := range denials {
		// Only the check of the eviction policy asks for these, and does without.
		if denial.Object != "info" && denial.Object != "config|get" {
			t.Errorf("the ACL denied the %s %s", denial.Reason, denial.Object)
		}
	}
}

// operate uses what a worker's own traffic leaves out: live changes, pushback, status and batches.
func operate(tr *trial) {
	t, ctx, limiter := tr.T, tr.Context(), tr.limiter()
	must(t, limiter.Set(ctx, "tenant", "other", throttle.Override{Rates: []throttle.Rate{{Count: 1, Per: time.Hour}}}))
	permit, err := limiter.Wait(ctx, throttle.Need{Limit: "tenant", Key: "other"})
	must(t, err)
	if err := permit.Pushback(ctx, "tenant", time.Minute); !errors.As(err, new(*throttle.LimitedError)) {
		t.Fatalf("Pushback: %v", err)
	}
	must(t, limiter.Pause(ctx, "tenant", "other", 0))

	rules := worker.Rules{"single": tr.config().Tasks["single"].Rules()}
	client, err := scheduler.NewClient(tr.rdb, scheduler.Config{Limiter: limiter, Tasks: rules})
	must(t, err)
	_, err = client.EnqueueBatch(ctx, scheduler.Batch{ID: "held", Tasks: func(yield func(*asynq.Task, error) bool) {
		yield(asynq.NewTask("single", []byte(`{"tenant":"other"}`)), nil)
	}})
	must(t, err)
	inspector, err := worker.NewInspector(tr.rdb, worker.Config{Limiter: limiter, Tasks: rules})
	must(t, err)
	_, err = inspector.Status(ctx, worker.StatusQuery{Search: "o"})
	must(t, err)
	_, err = inspector.Task(ctx, scheduler.BatchTaskID("held", 0))
	must(t, err)

	must(t, client.CancelBatch(ctx, "held"))
	must(t, limiter.Resume(ctx, "tenant", "other"))
	must(t, limiter.Reset(ctx, "tenant", "other"))
}

func TestACLDeniesTimeConfigAndInfo(t *testing.T) {
	tr, _ := newTLSTrial(t, "-time", "-config", "-info")
	tr.warmUp()
	tr.finish()
	tr.requireNoErrorLogged()
}

func TestACLDeniesChannels(t *testing.T) {
	tr, _ := newTLSTrial(t, "resetchannels", "&asynq:*")
	tr.warmUp()
	tr.finish()
}
