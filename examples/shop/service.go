package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

const (
	newsletter = "mail:newsletter"
	loginCode  = "mail:code"
	contact    = "contact:update"
)

// The shop has two accounts with its mail provider, and the second has a smaller quota.
var accounts = []string{"east", "west"}

var limits = throttle.Config{Limits: map[string]throttle.Limit{
	"mail": {
		Rates:     []throttle.Rate{{Count: 20, Per: time.Second}},
		Overrides: map[string]throttle.Override{"west": {Rates: []throttle.Rate{{Count: 10, Per: time.Second}}}},
		Reserve:   0.2, // for urgent calls
	},
}}

var rules = worker.Rules{
	newsletter: {{Limit: "mail", AnyOf: accounts}},
	contact:    {{Limit: "mail", AnyOf: accounts}},
	loginCode:  {{Limit: "mail", AnyOf: accounts, Urgent: true}},
}

var policies = worker.Policies{
	loginCode: {Expire: time.Second}, // a real shop would allow some minutes
	contact:   {Merge: emailOf},
}

// customer is the payload of every task.
type customer struct{ Email, Name string }

func (c customer) task(taskType string) *asynq.Task {
	payload, _ := json.Marshal(c) // strings always encode
	return asynq.NewTask(taskType, payload)
}

func emailOf(task *asynq.Task) (string, error) {
	var c customer
	if err := json.Unmarshal(task.Payload(), &c); err != nil {
		return "", err
	}
	if c.Email == "" {
		return "", errors.New("the payload has no email")
	}
	return c.Email, nil
}

// provider calls the mail provider with an account's credentials.
type provider func(account, action string, about customer)

// handler is what the workers run.
func handler(call provider) asynq.HandlerFunc {
	return func(ctx context.Context, task *asynq.Task) error {
		var c customer
		if err := json.Unmarshal(task.Payload(), &c); err != nil {
			return fmt.Errorf("%w: %w", err, asynq.SkipRetry)
		}
		call(worker.Key(ctx), task.Type(), c)
		return nil
	}
}

// site is the web server. It enqueues with asynq's own client, and shares the workers' pool for the one call that it makes itself.
func site(client *asynq.Client, limiter *throttle.Limiter, call provider) http.Handler {
	enqueue := func(taskType string) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			c := customer{Email: r.PathValue("email"), Name: r.FormValue("name")}
			if _, err := client.EnqueueContext(r.Context(), c.task(taskType)); err != nil {
				http.Error(w, "try again later", http.StatusServiceUnavailable)
				return
			}
			w.WriteHeader(http.StatusAccepted)
		}
	}
	mux := http.NewServeMux()
	mux.Handle("POST /login/{email}", enqueue(loginCode))
	mux.Handle("POST /contacts/{email}", enqueue(contact))
	mux.HandleFunc("POST /verify/{email}", func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), 5*time.Second)
		defer cancel()
		permit, err := limiter.Wait(ctx, throttle.Need{Limit: "mail", AnyOf: accounts, Urgent: true})
		if err != nil {
			http.Error(w, "try again later", http.StatusServiceUnavailable)
			return
		}
		defer permit.Done()
		call(permit.Key(), "verify", customer{Email: r.PathValue("email")})
	})
	return mux
}
