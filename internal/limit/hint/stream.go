package hint

import (
	"cmp"
	"slices"
	"strings"
)

// An event is one of a stream of server-sent events.
type event struct{ name, data string }

// errorEndingEvents gives the error in a stream's last event, if there is one. It reads only the stream's two ends.
func errorEndingEvents(stream string) (text string, afterOutput bool) {
	before, last := cutLastEvent(stream)
	for before != "" && (last == event{} || last.data == "[DONE]") {
		before, last = cutLastEvent(before)
	}
	switch {
	case last.name == "response.failed":
		text = cmp.Or(jsonField(last.data, "response.{error}").Raw, last.name)
	case last.name == "error", jsonField(last.data, "error.message").Exists(), isOnlyError(last.data):
		text = cmp.Or(last.data, last.name)
	default:
		return "", false
	}
	return text, hasOutput(before)
}

// cutLastEvent gives the zero event for a comment.
func cutLastEvent(stream string) (before string, last event) {
	before = strings.TrimRight(stream, "\r\n")
	start := len(before)
	for before != "" {
		start = strings.LastIndexByte(before, '\n') + 1
		line := before[start:]
		if before = before[:max(start-1, 0)]; line == "" || line == "\r" {
			break
		}
	}
	var data []string
	for line := range strings.Lines(stream[start:]) {
		switch name, value, _ := strings.Cut(line, ":"); name {
		case "event":
			last.name = strings.TrimSpace(value)
		case "data":
			data = append(data, strings.TrimSpace(value))
		}
	}
	last.data = strings.Join(data, "\n")
	return before, last
}

// hasOutput tells whether a stream has more than the events that open it.
func hasOutput(stream string) bool {
	var eventName string
	for line := range strings.Lines(stream) {
		switch name, value, _ := strings.Cut(strings.TrimSpace(line), ":"); {
		case name == "event":
			eventName = strings.TrimSpace(value)
		case name == "data" && !slices.Contains(openingEvents, eventName):
			return true
		case name == "" && value == "":
			eventName = ""
		}
	}
	return false
}

// cutLastLine ignores blank lines at the end.
func cutLastLine(text string) (before, last string) {
	text = strings.TrimSpace(text)
	start := strings.LastIndexByte(text, '\n') + 1
	return text[:start], text[start:]
}
