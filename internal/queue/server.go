package queue

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
)

// ServersKey names the sorted set in which asynq lists its servers, by when their
// state expires in Unix seconds. Each member is the key of a server's state, and starts likewise.
const ServersKey = "asynq:servers"

// serverMark is a protobuf field that asynq does not have, and so skips.
var serverMark = protowire.AppendString(protowire.AppendTag(nil, 7583, protowire.BytesType), "sluice")

// MarkServer gives a server's state, as asynq encodes it, with the mark of a Sluice worker.
func MarkServer(state []byte) []byte { return slices.Concat(state, serverMark) }

// Server is the part of an asynq server's state that Sluice reads.
type Server struct {
	// Key holds the state. It is different each time a server starts.
	Key    string
	Host   string
	PID    int
	Queues []string
	// Slots is how many tasks it runs at once.
	Slots int64
	// Active is false once the server has been told to take no more tasks.
	Active bool
	// Marked means that the state went through [MarkServer].
	Marked bool
}

// DecodeServer reads the protobuf that asynq keeps at a key of the form "asynq:servers:{host:pid:ID}".
func DecodeServer(key string, state []byte) (Server, error) {
	const hostField, queueField, statusField, queueNameField = 1, 5, 7, 1
	s := Server{Key: key, Marked: bytes.HasSuffix(state, serverMark)}
	err := eachBytesField(state, func(field protowire.Number, value []byte) error {
		switch field {
		case hostField:
			s.Host = string(value)
		case statusField:
			s.Active = string(value) == "active"
		case queueField:
			return eachBytesField(value, func(field protowire.Number, name []byte) error {
				if field == queueNameField {
					s.Queues = append(s.Queues, string(name))
				}
				return nil
			})
		}
		return nil
	})
	if err != nil {
		return s, fmt.Errorf("%q holds no server's state", key)
	}
	const concurrencyField = 4
	eachNumberField(state, func(field protowire.Number, value uint64) {
		if field == concurrencyField {
			s.Slots = int64(int32(value))
		}
	})
	slices.Sort(s.Queues)
	pid, _, _ := strings.Cut(strings.TrimPrefix(key, ServersKey+":{"+s.Host+":"), ":")
	if s.PID, err = strconv.Atoi(pid); err != nil {
		return s, fmt.Errorf("%q names no process", key)
	}
	return s, nil
}
