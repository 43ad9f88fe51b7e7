package queue

import (
	"fmt"
	"strings"
	"time"

	"github.com/hibiken/asynq"
	"google.golang.org/protobuf/encoding/protowire"
)

// Message is the part of asynq's task message that Sluice reads.
type Message struct {
	Type, ID, Queue string
	Payload         []byte
	Headers         map[string]string
	ErrorMsg        string
	// Retried is how many of its MaxRetry retries the task has used.
	Retried, MaxRetry int
	LastFailed        time.Time // zero if it never has
	Deadline          time.Time // zero if it has none
	Timeout           time.Duration
	Retention         time.Duration
	UniqueLock        string // a key, or empty
}

// Task gives the task as the user's rules and handlers see it.
func (m Message) Task() *asynq.Task { return asynq.NewTaskWithHeaders(m.Type, m.Payload, m.Headers) }

// The fields of asynq's protobuf.
const (
	typeNumber        protowire.Number = 1
	payloadNumber     protowire.Number = 2
	idNumber          protowire.Number = 3
	queueNumber       protowire.Number = 4
	maxRetryNumber    protowire.Number = 5
	retriedNumber     protowire.Number = 6
	errorNumber       protowire.Number = 7
	timeoutNumber     protowire.Number = 8
	deadlineNumber    protowire.Number = 9
	uniqueNumber      protowire.Number = 10
	failedAtNumber    protowire.Number = 11
	retentionNumber   protowire.Number = 12
	completedAtNumber protowire.Number = 13
	headersNumber     protowire.Number = 15
)

// Stub encodes the type, what a handler's context tells of the task and what decides how it ends, for an asynq server that has no Redis.
func (m Message) Stub() string {
	const timeoutSeconds = 60
	var stub []byte
	for field, text := range map[protowire.Number]string{typeNumber: m.Type, idNumber: m.ID, queueNumber: m.Queue, uniqueNumber: m.UniqueLock} {
		stub = protowire.AppendString(protowire.AppendTag(stub, field, protowire.BytesType), strings.ToValidUTF8(text, "\uFFFD"))
	}
	numbers := map[protowire.Number]int{
		maxRetryNumber: m.MaxRetry, retriedNumber: m.Retried, timeoutNumber: timeoutSeconds, retentionNumber: int(m.Retention.Seconds()),
	}
	for field, n := range numbers {
		stub = protowire.AppendVarint(protowire.AppendTag(stub, field, protowire.VarintType), uint64(n))
	}
	return string(stub)
}

// DecodeMessage reads asynq's protobuf. The payload shares encoded's memory.
func DecodeMessage(encoded []byte) (m Message, err error) {
	err = eachBytesField(encoded, func(field protowire.Number, value []byte) error {
		switch field {
		case typeNumber:
			m.Type = string(value)
		case payloadNumber:
			m.Payload = value
		case idNumber:
			m.ID = string(value)
		case queueNumber:
			m.Queue = string(value)
		case errorNumber:
			m.ErrorMsg = string(value)
		case uniqueNumber:
			m.UniqueLock = string(value)
		case headersNumber:
			return m.addHeader(value)
		}
		return nil
	})
	if err == nil {
		m.readNumbers(encoded)
	}
	return m, err
}

func (m *Message) readNumbers(encoded []byte) {
	eachNumberField(encoded, func(field protowire.Number, value uint64) {
		switch field {
		case maxRetryNumber:
			m.MaxRetry = int(int32(value))
		case retriedNumber:
			m.Retried = int(int32(value))
		case failedAtNumber:
			m.LastFailed = time.Unix(int64(value), 0)
		case deadlineNumber:
			if m.Deadline = (time.Time{}); value != 0 {
				m.Deadline = time.Unix(int64(value), 0)
			}
		case timeoutNumber:
			m.Timeout = time.Duration(value) * time.Second
		case retentionNumber:
			m.Retention = time.Duration(value) * time.Second
		}
	})
}

// eachNumberField visits the integer fields of a protobuf message, which must be well formed.
func eachNumberField(encoded []byte, visit func(protowire.Number, uint64)) {
	for len(encoded) > 0 {
		field, kind, length := protowire.ConsumeField(encoded)
		if kind == protowire.VarintType {
			value, _ := protowire.ConsumeVarint(encoded[protowire.SizeTag(field):])
			visit(field, value)
		}
		encoded = encoded[length:]
	}
}

func (m *Message) addHeader(entry []byte) error {
	const nameField, valueField = 1, 2
	var name, value string
	err := eachBytesField(entry, func(field protowire.Number, text []byte) error {
		switch field {
		case nameField:
			name = string(text)
		case valueField:
			value = string(text)
		}
		return nil
	})
	if m.Headers == nil {
		m.Headers = map[string]string{}
	}
	m.Headers[name] = value
	return err
}

// eachBytesField visits the length-delimited fields of a protobuf message.
func eachBytesField(encoded []byte, visit func(protowire.Number, []byte) error) error {
	for len(encoded) > 0 {
		field, kind, length := protowire.ConsumeField(encoded)
		if length < 0 {
			return fmt.Errorf("decode a task's message: %w", protowire.ParseError(length))
		}
		if kind == protowire.BytesType {
			value, _ := protowire.ConsumeBytes(encoded[protowire.SizeTag(field):])
			if err := visit(field, value); err != nil {
				return err
			}
		}
		encoded = encoded[length:]
	}
	return nil
}
