package intercept

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/queue"
)

func TestTheLinkedAsynqIsRecognised(t *testing.T) {
	if err := CheckContract(); err != nil {
		t.Error(err)
	}
}

// A scriptCall is the part of a call that tells asynq's scripts apart.
type scriptCall struct {
	sha  string
	keys []string
}

// changedAsynq stands between asynq and Client, and makes asynq look like another version.
type changedAsynq struct {
	redis.UniversalClient
	change  func(*scriptCall)
	changed func() // is called after each call that change has altered
}

func (c changedAsynq) EvalSha(ctx context.Context, sha string, keys []string, args ...any) *redis.Cmd {
	call := scriptCall{sha, slices.Clone(keys)}
	c.change(&call)
	if call.sha != sha || !slices.Equal(call.keys, keys) {
		defer c.changed()
	}
	return c.UniversalClient.EvalSha(ctx, call.sha, call.keys, args...)
}

func editScript(sha string) func(*scriptCall) {
	return func(call *scriptCall) {
		if call.sha == sha {
			call.sha = redis.NewScript("return 'edited'").Hash()
		}
	}
}

func renameKey(from, to string) func(*scriptCall) {
	return func(call *scriptCall) {
		for i, key := range call.keys {
			call.keys[i] = strings.Replace(key, from, to, 1)
		}
	}
}

func moveActiveListToSecondKey(call *scriptCall) {
	if strings.HasSuffix(call.keys[0], ":active") {
		call.keys[0], call.keys[1] = call.keys[1], call.keys[0]
	}
}

func TestAChangedLayoutFailsTheContract(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*scriptCall)
		want   step
	}{
		"another dequeue script":           {editScript(asynqDequeueSHA), dequeueStep},
		"another forward script":           {editScript(asynqForwardSHA), forwardStep},
		"another done script":              {editScript(asynqDoneSHA), doneStep},
		"another unique done script":       {editScript(asynqDoneUniqueSHA), doneUniqueStep},
		"another complete script":          {editScript(asynqCompleteSHA), completeStep},
		"another unique complete script":   {editScript(asynqCompleteUniqueSHA), completeUniqueStep},
		"another name for the active list": {renameKey(":active", ":running"), completeStep},
		"another name for the archive":     {renameKey(":archived", ":dead"), archiveStep},
		"another order of keys":            {moveActiveListToSecondKey, completeStep},
	} {
		t.Run(name, func(t *testing.T) {
			// Give up on the check only after asynq has made a changed call.
			ctx, giveUp := context.WithTimeout(t.Context(), 10*time.Second)
			defer giveUp()
			changed := sync.OnceFunc(func() { time.AfterFunc(50*time.Millisecond, giveUp) })
			err := checkContract(ctx, func(rdb redis.UniversalClient, queues []*queue.Queue, d Dispatcher) redis.UniversalClient {
				return changedAsynq{Client(rdb, queues, d), c.change, changed}
			})
			if err == nil || !strings.Contains(err.Error(), string(c.want)) {
				t.Errorf("got %v, want an error that names the step %q", err, c.want)
			}
			if errors.Is(ctx.Err(), context.DeadlineExceeded) {
				t.Error("asynq made no call that the change applies to")
			}
		})
	}
}
