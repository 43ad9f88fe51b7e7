package cli

import (
	"bufio"
	"encoding/json"
	"io"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/program/httptask"
	"github.com/sluice/sluice/internal/program/journal"
)

// A row is what the output says of one line.
type row struct {
	number  int64
	payload []byte
	outcome journal.Outcome
}

// A rowWriter gives rows a format.
type rowWriter interface {
	write(row) error
	flush() error
}

func (o *output) newRows(w *bufio.Writer) rowWriter {
	if separator, isTable := o.run.flags.separator(); isTable {
		return newTableRows(w, separator, o.fields, o.run.flags.Column)
	}
	return &jsonRows{buffer: w, encoder: newEncoder(w), fields: o.fields}
}

// jsonRows writes JSON Lines.
type jsonRows struct {
	buffer  *bufio.Writer
	encoder *json.Encoder
	fields  []inputField
}

type jsonRow struct {
	Line        int64                      `json:"line"`
	Input       map[string]json.RawMessage `json:"input,omitempty"`
	Outcome     journal.State              `json:"outcome"`
	Reply       json.RawMessage            `json:"reply,omitempty"`
	ReplyText   string                     `json:"reply_text,omitempty"`
	ReplyBase64 []byte                     `json:"reply_base64,omitempty"`
	ReplyCut    bool                       `json:"reply_cut,omitempty"`
	ReplyLost   bool                       `json:"reply_lost,omitempty"`
	Error       string                     `json:"error,omitempty"`
}

func (j *jsonRows) write(r row) error {
	o := r.outcome
	out := jsonRow{Line: r.number, Input: map[string]json.RawMessage{}, Outcome: o.State, ReplyCut: o.Cut, ReplyLost: o.Lost, Error: o.Error}
	for _, field := range j.fields {
		out.Input[field.name] = nil
		if raw := []byte(httptask.Find(r.payload, field.path).Raw); json.Valid(raw) {
			out.Input[field.name] = raw
		}
	}
	switch {
	case !utf8.Valid(o.Reply):
		out.ReplyBase64 = o.Reply
	case json.Valid(o.Reply):
		out.Reply = o.Reply
	default:
		out.ReplyText = string(o.Reply)
	}
	return j.encoder.Encode(out)
}

func (j *jsonRows) flush() error { return j.buffer.Flush() }

func newEncoder(w io.Writer) *json.Encoder {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder
}
