package queue

import (
	"cmp"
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

// FreshStart gives what a failed task's message gains when a person retries it: all its retries, and no Deadline that has passed.
func (m Message) FreshStart() []byte {
	const asynqTimeout = 30 * time.Minute // asynq wants one or the other
	fields := appendNumber(nil, retriedNumber, 0)
	if !m.Deadline.IsZero() && m.Deadline.Before(time.Now()) {
		fields = appendNumber(appendNumber(fields, deadlineNumber, 0), timeoutNumber, int64(cmp.Or(m.Timeout, asynqTimeout).Seconds()))
	}
	return fields
}

// WithFreshStart gives a copy of a message with [Message.FreshStart].
func WithFreshStart(message []byte) []byte {
	decoded, _ := DecodeMessage(message) // a worker ends one that cannot be read
	return slices.Concat(message, decoded.FreshStart())
}

// Completion gives what a task's message gains when the task is done.
func Completion(at time.Time) []byte { return appendNumber(nil, completedAtNumber, at.Unix()) }

func appendNumber(message []byte, field protowire.Number, n int64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(message, field, protowire.VarintType), uint64(n))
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
	return appendNumber(fields, failedAtNumber, at.Unix())
}
