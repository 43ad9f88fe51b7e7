package main

import (
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/sluicetest"
	"github.com/sluice/sluice/worker"
)

func TestTheShopRuns(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), &out); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"verify went by", "mail:code went by", `with the name "Kim"`, "lee@example.com expired unsent"} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("the output lacks %q:\n%s", want, &out)
		}
	}
}

func TestWhileBothAccountsArePausedCodesExpireAndUpdatesMerge(t *testing.T) {
	env := sluicetest.New(t, limits)
	calls := make(chan providerCall, 3)
	env.Serve(asynq.Config{}, worker.Config{Tasks: rules, Policies: policies},
		handler(func(account, action string, about customer) { calls <- providerCall{account, action, about} }))
	for account, pause := range map[string]time.Duration{"east": 3 * time.Hour, "west": time.Hour} {
		if err := env.Limiter.Pause(t.Context(), "mail", account, pause); err != nil {
			t.Fatal(err)
		}
	}
	kim := customer{Email: "kim@example.com", Name: "Kim"}
	code := env.Enqueue(kim.task(loginCode))
	older, newer := env.Enqueue(customer{Email: kim.Email, Name: "K"}.task(contact)), env.Enqueue(kim.task(contact))
	env.Advance(2 * time.Hour)
	code.AssertExpired()
	older.AssertMerged()
	newer.AssertDone()
	if got, want := <-calls, (providerCall{"west", contact, kim}); got != want || len(calls) > 0 {
		t.Errorf("the provider had %v and %d more, want only %v", got, len(calls), want)
	}
}
