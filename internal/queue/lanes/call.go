package lanes

import (
	"context"

	"github.com/sluice/sluice/internal/queue"
)

var (
	forgetCallScript = queue.NewScript(luaFiles, "attempt", "forget_call")
	answerScript     = queue.NewScript(luaFiles, "answer")
)

// CallState is what earlier runs of a task left known of its call. It is kept in the field
// "sluice_call" of the task's hash, and goes when the task is archived.
type CallState int

const (
	// NoCall means that the task may run. The field is absent.
	NoCall CallState = iota
	// CallBegun means that the call may have been carried out. The field is "@<attempt>". The commit
	// that starts the task writes it, so it costs no round trip, and no kill can come between the two.
	CallBegun
	// CallAnswered means that the task is done, though its worker could not tell asynq so. The field is "answered".
	CallAnswered
)

func readCallState(field string) CallState {
	switch field {
	case "":
		return NoCall
	case "answered":
		return CallAnswered
	}
	return CallBegun
}

// ForgetCall notes that an attempt's call was not carried out. It is safe to call again after an error.
func (s Store) ForgetCall(ctx context.Context, attempt, id string) error {
	return s.queue.Run(ctx, forgetCallScript, queue.Named("id", id, "attempt", attempt)).Err()
}

// An Answer is the reply to a call, for each of its uses. Both may be empty.
type Answer struct{ Result, ForCallback []byte }

// KeepAnswer notes that a task's call succeeded, and stores its answer. It is safe to call again after an error.
func (s Store) KeepAnswer(ctx context.Context, id string, a Answer) error {
	const mostSharedBytes = 64 << 10
	q := s.queue
	if len(a.Result)+len(a.ForCallback) > mostSharedBytes { // it must not hold up the scripts that would share its round trip
		q = q.Through(nil)
	}
	return q.Run(ctx, answerScript, queue.Named("id", id, "result", a.Result, "callbackReply", queue.CallbackReply(a.ForCallback))).Err()
}
