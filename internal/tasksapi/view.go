package tasksapi

import (
	"encoding/json"
	"net/http"
	"time"

	"github.com/sluice/sluice/internal/outcome"
	"github.com/sluice/sluice/internal/queue/stored"
)

// A view is a task as the API shows it.
type view struct {
	ID            string       `json:"id"`
	Task          string       `json:"task"`
	State         stored.State `json:"state"`
	Error         string       `json:"error,omitempty"`
	MergedInto    string       `json:"merged_into,omitempty"`
	ExpectedStart time.Time    `json:"expected_start,omitzero"`
	reply         []byte
}

func viewOf(t *stored.Task) view {
	v := view{ID: t.ID, Task: t.Message.Type, State: t.State, MergedInto: t.MergedInto, Error: t.Lane.Lack()}
	if t.State == stored.Scheduled {
		v.State = stored.Waiting
	}
	if t.State == stored.Retrying || t.State.IsArchived() {
		v.Error = t.Message.ErrorMsg
	}
	return v
}

func (v view) write(w http.ResponseWriter, status int) {
	object, _ := json.Marshal(v) // it has only text and a time
	object = outcome.AppendReply(object[:len(object)-1], v.reply)
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_, _ = w.Write(append(object, "}\n"...)) // fails only if the client has gone
}
