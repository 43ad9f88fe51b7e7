// Shop is a web server and two workers that share a pool of two mail accounts. Login codes are urgent
// and expire, and a customer's updates merge. service.go has the shop, and this file plays its visitors.
//
//	go run ./examples/shop
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

const newsletters = 90

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

// providerCall is one call that the mail provider has had.
type providerCall struct {
	account, action string
	about           customer
}

// A visit is the running shop, as its visitors and its provider see it.
type visit struct {
	web     *httptest.Server
	client  *asynq.Client
	limiter *throttle.Limiter
	calls   chan providerCall
	expired chan *asynq.Task
	// newsletters counts those that have been sent, by account.
	newsletters map[string]int
}

func run(ctx context.Context, out io.Writer) error {
	store, err := miniredis.Run() // stands in for your Redis
	if err != nil {
		return err
	}
	defer store.Close()
	store.ClockTTL(true) // keys expire, as in Redis
	rdb := redis.NewClient(&redis.Options{Addr: store.Addr()})
	defer rdb.Close()

	v := &visit{calls: make(chan providerCall, 2*newsletters), expired: make(chan *asynq.Task, 2), newsletters: map[string]int{}}
	call := func(account, action string, about customer) { v.calls <- providerCall{account, action, about} }
	onError := asynq.ErrorHandlerFunc(func(_ context.Context, task *asynq.Task, err error) {
		if errors.Is(err, worker.ErrExpired) {
			v.expired <- task
		}
	})
	// Each worker, and the web server, would be a process of its own.
	for range 2 {
		limiter, err := throttle.New(rdb, limits)
		if err != nil {
			return err
		}
		defer limiter.Close()
		srv, err := worker.NewServer(rdb, asynq.Config{Concurrency: 4, LogLevel: asynq.WarnLevel, ErrorHandler: onError},
			worker.Config{Limiter: limiter, Tasks: rules, Policies: policies})
		if err != nil {
			return err
		}
		if err := srv.Start(handler(call)); err != nil {
			return err
		}
		defer srv.Shutdown()
	}
	if v.limiter, err = throttle.New(rdb, limits); err != nil {
		return err
	}
	defer v.limiter.Close()
	v.client = asynq.NewClientFromRedisClient(rdb)
	v.web = httptest.NewServer(site(v.client, v.limiter, call))
	defer v.web.Close()

	if err := v.duringAMailing(ctx, out); err != nil {
		return err
	}
	return v.duringAPause(ctx, out)
}

func (v *visit) duringAMailing(ctx context.Context, out io.Writer) error {
	for i := range newsletters {
		if _, err := v.client.Enqueue(customer{Email: strconv.Itoa(i) + "@example.com"}.task(newsletter)); err != nil {
			return err
		}
	}
	if err := v.post(ctx, "/verify/kim@example.com", "/login/kim@example.com"); err != nil {
		return err
	}
	for range 2 {
		c := v.next()
		fmt.Fprintf(out, "%s went by %s, after %d of %d newsletters\n", c.action, c.account, v.newsletters["east"]+v.newsletters["west"], newsletters)
	}
	const rename = "/contacts/kim@example.com?name="
	if err := v.post(ctx, rename+"K", rename+"Ki", rename+"Kim"); err != nil {
		return err
	}
	fmt.Fprintf(out, "three updates became one, with the name %q\n", v.next().about.Name)
	fmt.Fprintf(out, "newsletters by then: east %d, west %d\n", v.newsletters["east"], v.newsletters["west"])
	return nil
}

func (v *visit) duringAPause(ctx context.Context, out io.Writer) error {
	if err := v.limiter.Pause(ctx, "mail", "", time.Minute); err != nil {
		return err
	}
	time.Sleep(200 * time.Millisecond) // the workers hear of it
	if err := v.post(ctx, "/login/lee@example.com"); err != nil {
		return err
	}
	email, err := emailOf(<-v.expired)
	fmt.Fprintf(out, "with both accounts paused, the code for %s expired unsent\n", email)
	return err
}

// next gives the provider's next call that is not a newsletter.
func (v *visit) next() providerCall {
	for {
		c := <-v.calls
		if c.action != newsletter {
			return c
		}
		v.newsletters[c.account]++
	}
}

func (v *visit) post(ctx context.Context, paths ...string) error {
	for _, path := range paths {
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, v.web.URL+path, nil)
		if err != nil {
			return err
		}
		reply, err := v.web.Client().Do(req)
		if err != nil {
			return err
		}
		_ = reply.Body.Close() // it is empty
		if reply.StatusCode >= http.StatusBadRequest {
			return fmt.Errorf("POST %s: %s", path, reply.Status)
		}
	}
	return nil
}
