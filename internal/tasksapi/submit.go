package tasksapi

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/hibiken/asynq"
	"go.opentelemetry.io/otel/propagation"

	"github.com/sluice/sluice/internal/problem"
	"github.com/sluice/sluice/internal/queue/stored"
	"github.com/sluice/sluice/internal/rules"
	"github.com/sluice/sluice/scheduler"
)

const defaultRetention = 24 * time.Hour

func (a *api) submit(w http.ResponseWriter, r *http.Request) error {
	body, err := readBody(w, r)
	if errors.Is(err, errTooLarge) {
		refuseLarge(w, r)
		return nil
	} else if err != nil {
		return err
	}
	s, err := parseSubmission(body, time.Now())
	if err != nil {
		return err
	}
	task := asynq.NewTask(s.taskType, s.payload)
	options, err := a.check(task)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(a.propagator.Extract(r.Context(), propagation.HeaderCarrier(r.Header)), redisTimeout)
	defer cancel()
	v, err := a.enqueue(ctx, s, task, options)
	if err != nil {
		return err
	}
	path, _, _ := strings.Cut(r.RequestURI, "?") // with any prefix that the handler is mounted under
	w.Header().Set("Location", path+"/"+url.PathEscape(v.ID))
	v.write(w, http.StatusAccepted)
	return nil
}

// check refuses a task that could never run, and gives the options of any other.
func (a *api) check(task *asynq.Task) (options []asynq.Option, err error) {
	own, known := rules.Find(a.Workers.Tasks, task.Type())
	if !known {
		detail := fmt.Sprintf("task %.100q is not a type; there are %q", task.Type(), slices.Sorted(maps.Keys(a.Workers.Tasks)))
		return nil, &problem.Problem{Status: http.StatusUnprocessableEntity, Field: "task", Detail: detail}
	}
	if a.Accept != nil {
		options, err = a.Accept(task)
	}
	if err == nil {
		err = a.checkRules(own, task)
	}
	if err != nil {
		return nil, &problem.Problem{Status: http.StatusUnprocessableEntity, Field: "payload", Detail: "payload: " + err.Error()}
	}
	return options, nil
}

func (a *api) checkRules(own []scheduler.Rule, task *asynq.Task) error {
	needs, err := rules.Needs(own, task, a.limiter)
	if err == nil {
		err = a.limiter.CheckCosts(needs)
	}
	if err == nil {
		err = a.policies.Of(task.Type()).Check(task)
	}
	if errors.Is(err, rules.ErrTemporary) { // a worker will apply the rules again
		return nil
	}
	return err
}

// options adds the submission's own to those of its type, and tells the queue.
func (s submission) options(ofType []asynq.Option) (all []asynq.Option, queueName string) {
	queueName, retention := "default", time.Duration(0)
	for _, option := range ofType {
		switch option.Type() {
		case asynq.QueueOpt:
			queueName = option.Value().(string)
		case asynq.RetentionOpt:
			retention = option.Value().(time.Duration)
		}
	}
	all = append(slices.Clip(ofType), asynq.Retention(cmp.Or(retention, defaultRetention)))
	if s.id != "" {
		all = append(all, asynq.TaskID(s.id))
	}
	if s.due.After(time.Now()) { // asynq would round down to a second, and start the task early
		all = append(all, asynq.ProcessAt(s.due.Add(time.Second-1).Truncate(time.Second)))
	}
	return all, queueName
}

// enqueue gives the new task, or the same one from an earlier submission.
func (a *api) enqueue(ctx context.Context, s submission, task *asynq.Task, ofType []asynq.Option) (view, error) {
	options, queueName := s.options(ofType)
	for {
		earlier, err := a.store.prepare(ctx, queueName, s.id)
		if err == nil && earlier == nil {
			var info *asynq.TaskInfo
			if info, err = a.client.Enqueue(ctx, task, options...); err == nil {
				return view{ID: info.ID, Task: info.Type, State: stored.Waiting}, nil
			} else if errors.Is(err, asynq.ErrTaskIDConflict) {
				earlier, err = a.store.find(ctx, s.id)
			}
		}
		switch {
		case errors.Is(err, asynq.ErrDuplicateTask):
			return view{}, &problem.Problem{Status: http.StatusConflict, Field: "payload", Detail: "payload: its type is unique, and an equal task has yet to end"}
		case err != nil:
			return view{}, err
		case earlier == nil: // it was deleted just now, so its ID is free
		case earlier.Message.Type != s.taskType || !bytes.Equal(earlier.Message.Payload, s.payload):
			return view{}, &problem.Problem{Status: http.StatusConflict, Field: "id", Detail: "id is that of a task with another type or payload"}
		default:
			return viewOf(earlier), nil
		}
	}
}
