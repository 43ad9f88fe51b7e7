package lanes

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/sluice/sluice/internal/queue"
)

var searchScript = queue.NewScript(luaFiles, "gate", "search")

// A Cursor names a task's place in the pending list, for as long as it stays there.
type Cursor string

// CursorAt gives the cursor of a pending task.
func CursorAt(t Task) Cursor { return Cursor(strconv.FormatInt(t.PendingSince, 10) + " " + t.ID) }

// SearchRequest has the arguments that lua/search.lua describes.
type SearchRequest struct {
	Now, ClaimEnd int64
	Worker        string
	// These start the types of the tasks to find.
	UrgentTypes, OtherTypes []string
	Seen                    []Cursor
	Finishes                bool
	Missed                  string
}

// Found is the reply to a search. If it has any tasks, another search has to follow, so that other workers may make one.
type Found struct {
	// Pending are oldest first.
	Pending []Task
	Ending  []Ending
	// Last is the newest task that was looked at, and Kept the newest of those that is not in Pending.
	Last, Kept Cursor
	// More means that the search has stopped short, and Busy that another worker is making one.
	More, Busy bool
	View       View
}

// Ending is a waiting task whose expiry is due, or that has a newer twin.
type Ending struct {
	Task Task
	// From is its lane, or zero if it is pending or waits for a retry.
	From queue.Lane
}

// Search finds the tasks that cannot wait for a round to come to them. It is safe to call again after an error.
func (s Store) Search(ctx context.Context, r SearchRequest) (Found, error) {
	digest := queue.Digest(slices.Concat(r.UrgentTypes, []string{""}, r.OtherTypes)...)
	args := queue.Named("now", r.Now, "claimEnd", r.ClaimEnd, "worker", r.Worker, "digest", digest, "finishes", r.Finishes)
	if r.Missed != "" {
		args = args.With("missed", r.Missed)
	}
	for i, prefix := range slices.Concat(r.UrgentTypes, r.OtherTypes) {
		args = args.Item("types", "prefix", prefix, "urgent", i < len(r.UrgentTypes))
	}
	for _, cursor := range r.Seen {
		args = args.Item("seen", "cursor", string(cursor))
	}
	reply, err := s.queue.Ask(ctx, searchScript, args)
	if err != nil {
		return Found{}, fmt.Errorf("queue %q: %w", s.queue.Name, err)
	}
	return Found{
		Pending: queue.Records(reply, "pending", readTask), Ending: queue.Records(reply, "ending", readEnding),
		Last: Cursor(reply.Text("last")), Kept: Cursor(reply.Text("kept")),
		More: reply.Has("more"), Busy: reply.Has("busy"), View: s.memory.saw(readView(reply.Record("view"))),
	}, nil
}

func readEnding(r queue.Reply) Ending {
	return Ending{Task: readTask(r.Record("task")), From: queue.ParseLane(r.Text("from"))}
}
