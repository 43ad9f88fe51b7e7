package queue

import (
	"fmt"
	"time"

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
	Retention         time.Duration
}

// DecodeMessage reads asynq's protobuf. The payload shares encoded's memory.
func DecodeMessage(encoded []byte) (m Message, err error) {
	const typeField, payloadField, idField, queueField, headerField = 1, 2, 3, 4, 15
	err = eachBytesField(encoded, func(field protowire.Number, value []byte) error {
		switch field {
		case typeField:
			m.Type = string(value)
		case payloadField:
			m.Payload = value
		case idField:
			m.ID = string(value)
		case queueField:
			m.Queue = string(value)
		case errorNumber:
			m.ErrorMsg = string(value)
		case headerField:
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
	const maxRetryField, retentionField = 5, 12
	eachNumberField(encoded, func(field protowire.Number, value uint64) {
		switch field {
		case maxRetryField:
			m.MaxRetry = int(int32(value))
		case retriedNumber:
			m.Retried = int(int32(value))
		case failedAtNumber:
			m.LastFailed = time.Unix(int64(value), 0)
		case retentionField:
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
