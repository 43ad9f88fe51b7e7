package proxy

import (
	"bytes"
	"net/http"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/program/httptask"
)

// envelopes are where a stream's event may hold what a whole reply has at its top.
var envelopes = []string{"", "message.", "response."}

// lastEvents are the types of the events that end a stream. A client may leave as soon as it has one.
var lastEvents = []string{"message_stop", "response.completed", "response.incomplete"}

const dataField = "data:"

// usage finds the real costs in a reply that passes by, in bounded memory. In a stream, the latest count holds.
type usage struct {
	limits  []httptask.Limit
	costs   []foundCost // for each limit
	isWhole bool

	isStream bool // of server-sent events
	line     []byte
	inData   bool // the line is past its "data:"
	document skimmer
}

type foundCost struct {
	cost int64
	// isFinal means that the reply is known to have no later count.
	isFinal bool
	seen    bool
	inLast  bool // it is from the latest event
}

func newUsage(limits []httptask.Limit, header http.Header) *usage {
	isStream := strings.HasPrefix(strings.ToLower(header.Get("Content-Type")), "text/event-stream")
	return &usage{limits: limits, costs: make([]foundCost, len(limits)), isStream: isStream}
}

func (u *usage) write(data []byte) {
	if !u.isStream {
		u.document.write(data)
		return
	}
	for part := range bytes.Lines(data) {
		endsLine := part[len(part)-1] == '\n'
		if !u.inData {
			n := min(len(dataField)-len(u.line), len(part))
			u.line, part = append(u.line, part[:n]...), part[n:]
			u.inData = string(u.line) == dataField
		}
		if u.inData {
			u.document.write(part)
		}
		if !endsLine {
			continue
		}
		if len(bytes.TrimSpace(u.line)) == 0 {
			u.readDocument()
		}
		u.line, u.inData = u.line[:0], false
	}
}

// end is for a reply that has come whole. A stream may end in an error, so only its last event's count is final.
func (u *usage) end() {
	u.readDocument()
	u.isWhole = true
	for i := range u.costs {
		u.costs[i].isFinal = u.costs[i].isFinal || u.costs[i].inLast
	}
}

func (u *usage) readDocument() {
	document := bytes.TrimSpace(u.document.take())
	if len(document) == 0 {
		return
	}
	isLast := string(document) == "[DONE]" || slices.Contains(lastEvents, gjson.GetBytes(document, "type").Str)
	for i, limit := range u.limits {
		if limit.Settle == "" {
			continue
		}
		found := &u.costs[i]
		cost, has := costIn(document, limit)
		if found.inLast = has; has {
			found.cost, found.seen = cost, true
		}
		found.isFinal = found.seen && (isLast || found.isFinal)
	}
}

func costIn(document []byte, limit httptask.Limit) (cost int64, found bool) {
	path := limit.Settle
	for _, envelope := range envelopes {
		if limit.Settle = envelope + path; httptask.Find(document, limit.Settle).Exists() {
			cost, err := limit.RealCost(document)
			return cost, err == nil
		}
	}
	return 0, false
}
