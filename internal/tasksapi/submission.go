package tasksapi

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/duration"
	"github.com/sluice/sluice/internal/problem"
	"github.com/sluice/sluice/internal/queue/batch"
)

const (
	maxBodyBytes = 1 << 20
	maxIDBytes   = 256
	maxYears     = 10 // how far ahead a task may be due
)

// A submission is the body of a POST.
type submission struct {
	taskType string
	payload  []byte
	id       string    // empty if Sluice is to choose one
	due      time.Time // zero for now
}

func badField(field, fault string) error {
	return &problem.Problem{Status: http.StatusBadRequest, Field: field, Detail: field + " " + fault}
}

var errTooLarge = &problem.Problem{Status: http.StatusRequestEntityTooLarge, Detail: fmt.Sprintf("the body may have at most %d bytes", maxBodyBytes)}

// refuseLarge answers at once, and then reads on for a while. Many clients send their whole
// body before they read, and would see only a broken connection.
func refuseLarge(w http.ResponseWriter, r *http.Request) {
	const mostBytes, mostTime = 64 << 20, 5 * time.Second
	conn := http.NewResponseController(w)
	_ = conn.EnableFullDuplex()
	w.Header().Set("Connection", "close")
	errTooLarge.Write(w)
	if conn.Flush() == nil && conn.SetReadDeadline(time.Now().Add(mostTime)) == nil {
		_, _ = io.CopyN(io.Discard, r.Body, mostBytes)
	}
}

func readBody(w http.ResponseWriter, r *http.Request) (body []byte, err error) {
	if r.ContentLength <= maxBodyBytes {
		body, err = io.ReadAll(http.MaxBytesReader(w, r.Body, maxBodyBytes))
	}
	if _, cut := errors.AsType[*http.MaxBytesError](err); cut || r.ContentLength > maxBodyBytes {
		return nil, errTooLarge
	} else if err != nil {
		return nil, &problem.Problem{Status: http.StatusBadRequest, Detail: "the body did not arrive whole"}
	}
	return body, nil
}

// parseSubmission does not decode into a struct, since encoding/json ignores case, takes a field twice and mends bad UTF-8.
func parseSubmission(body []byte, now time.Time) (s submission, err error) {
	object := gjson.ParseBytes(body)
	if !utf8.Valid(body) || !json.Valid(body) || !object.IsObject() {
		return s, &problem.Problem{Status: http.StatusBadRequest, Detail: `the body must be one JSON object in UTF-8, such as {"task": "TYPE", "payload": {}}`}
	}
	var seen []string
	for name, value := range object.ForEach {
		if slices.Contains(seen, name.Str) {
			return s, badField(name.Str, "is given twice")
		}
		seen = append(seen, name.Str)
		if err := s.set(name.Str, value, now); err != nil {
			return s, badField(fmt.Sprintf("%.100s", name.Str), err.Error())
		}
	}
	if s.taskType == "" {
		return s, badField("task", "is missing: it names the task's type")
	}
	if s.payload == nil {
		return s, badField("payload", "is missing: give {} if the task needs none")
	}
	return s, nil
}

func (s *submission) set(field string, value gjson.Result, now time.Time) (err error) {
	switch {
	case field == "payload":
		s.payload = []byte(value.Raw)
	case !slices.Contains([]string{"task", "id", "delay", "at"}, field):
		return errors.New("is not a field: there are task, payload, id, delay and at")
	case value.Type == gjson.Null:
	case value.Type != gjson.String:
		return errors.New("must be a string")
	case field == "task":
		s.taskType = value.Str
	case field == "id":
		s.id = value.Str
		return checkID(s.id)
	case !s.due.IsZero():
		return errors.New("is one too many: give delay or at, not both")
	case field == "delay":
		var delay time.Duration
		delay, err = parseDuration(value.Str)
		s.due = now.Add(delay)
	default:
		if s.due, err = time.Parse(time.RFC3339, value.Str); err != nil {
			return errors.New("must be a time with its zone, as RFC 3339 has it, such as 2030-01-31T09:00:00Z")
		}
	}
	if !s.due.IsZero() && s.due.After(now.AddDate(maxYears, 0, 0)) {
		return fmt.Errorf("must be at most %d years ahead", maxYears)
	}
	return err
}

func parseDuration(text string) (time.Duration, error) {
	d, err := duration.Parse(text)
	if d < 0 {
		return 0, errors.New("must not be negative")
	}
	return d, err
}

func checkID(id string) error {
	if strings.TrimSpace(id) == "" || len(id) > maxIDBytes {
		return fmt.Errorf("must have 1 to %d bytes, and not be blank", maxIDBytes)
	}
	// Every half of a surrogate pair is read as RuneError, so different IDs would become one.
	if strings.ContainsFunc(id, func(r rune) bool { return unicode.IsControl(r) || r == utf8.RuneError }) {
		return errors.New("must be text with no control characters")
	}
	if id == "." || id == ".." {
		return errors.New("cannot be . or .., which no URL can name")
	}
	if _, _, inBatch := batch.ParseTaskID(id); inBatch {
		return errors.New("cannot have the form batch:NAME:INDEX, which the tasks of batches have")
	}
	return nil
}
