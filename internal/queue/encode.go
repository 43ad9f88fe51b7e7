package queue

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"google.golang.org/protobuf/encoding/protowire"
)

// An Encoded task is what asynq's client would have written to Redis.
type Encoded struct {
	Info *asynq.TaskInfo

	message   []byte
	keys      []string
	uniqueKey string
	uniqueTTL int // seconds
}

// Encode has asynq's own client apply the options and encode the task, so that
// every option keeps its meaning. It makes no Redis call.
func Encode(task *asynq.Task, opts ...asynq.Option) (*Encoded, error) {
	var e Encoded
	info, err := encoder.EnqueueContext(context.WithValue(context.Background(), captureKey{}, &e), task, opts...)
	if err != nil {
		return nil, err
	}
	if e.message == nil {
		return nil, errors.New("this version of asynq enqueues in a way that Sluice does not know")
	}
	e.Info = info
	for _, key := range e.keys {
		if strings.HasPrefix(key, "asynq:{"+info.Queue+"}:unique:") {
			e.uniqueKey = key
		}
	}
	return &e, nil
}

// Unique tells whether the task has asynq's Unique option.
func (e *Encoded) Unique() bool { return e.uniqueKey != "" }

// Message is the task's message, which the caller must not change.
func (e *Encoded) Message() []byte { return e.message }

// Size is the length of the task's message in bytes.
func (e *Encoded) Size() int { return len(e.message) }

// Protobuf merges a field that is appended to a message into the message. The functions below rely on that.

// AddHeaders adds the headers that the task does not set itself.
func (e *Encoded) AddHeaders(headers map[string]string) {
	if len(headers) == 0 {
		return
	}
	merged := maps.Clone(headers)
	maps.Copy(merged, e.Info.Headers)
	for name, value := range headers {
		if _, own := e.Info.Headers[name]; own {
			continue
		}
		// A worker could not decode a message that holds invalid UTF-8.
		entry := protowire.AppendString(protowire.AppendTag(nil, 1, protowire.BytesType), strings.ToValidUTF8(name, ""))
		entry = protowire.AppendString(protowire.AppendTag(entry, 2, protowire.BytesType), strings.ToValidUTF8(value, ""))
		e.message = protowire.AppendBytes(protowire.AppendTag(e.message, headersNumber, protowire.BytesType), entry)
	}
	e.Info.Headers = merged
}

// WithRetriesRestored returns a copy of a task's message that has used none of its retries.
func WithRetriesRestored(message []byte) []byte {
	return protowire.AppendVarint(protowire.AppendTag(slices.Clip(message), retriedNumber, protowire.VarintType), 0)
}

var encoder = asynq.NewClientFromRedisClient(capturingClient{})

type captureKey struct{}

// capturingClient answers the two calls of an enqueue, and writes what it is
// given to the *Encoded in the call's context.
type capturingClient struct{ redis.UniversalClient }

func (capturingClient) SAdd(context.Context, string, ...any) *redis.IntCmd {
	return redis.NewIntResult(1, nil)
}

func (capturingClient) EvalSha(ctx context.Context, _ string, keys []string, args ...any) *redis.Cmd {
	e, _ := ctx.Value(captureKey{}).(*Encoded)
	for _, arg := range args {
		// In each of asynq's enqueue scripts these types occur at most once.
		switch arg := arg.(type) {
		case []byte:
			e.message = arg
		case int:
			e.uniqueTTL = arg
		}
	}
	e.keys = keys
	return redis.NewCmdResult(int64(1), nil)
}

// WithError gives a message with another last error.
func WithError(message []byte, text string) []byte {
	return protowire.AppendString(protowire.AppendTag(slices.Clip(message), errorNumber, protowire.BytesType), text)
}

// Failure gives what a task's message gains when the task fails. Added to a message, it replaces any earlier failure.
func Failure(text string, at time.Time) []byte {
	// asynq could not decode a message that holds invalid UTF-8.
	fields := WithError(nil, strings.ToValidUTF8(text, "\uFFFD"))
	return protowire.AppendVarint(protowire.AppendTag(fields, failedAtNumber, protowire.VarintType), uint64(at.Unix()))
}
