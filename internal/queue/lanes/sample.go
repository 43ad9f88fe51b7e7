package lanes

import (
	"context"
	"net/url"

	"github.com/sluice/sluice/internal/queue"
)

var sampleScript = queue.NewScript(luaFiles, "gate", "sample")

// Sample is some of the tasks that wait at a gate. None is claimed.
type Sample struct {
	// Newest has the first task of each of the lanes that began to wait last, from the youngest on.
	// If the gate has only one lane, it has that lane's last task.
	Newest []Task
	Random []Task
	// OfTypes has a task of each type, since a random sample would miss a rare one.
	OfTypes []Task
}

// Sample looks all over a gate's lanes, and not only at their first tasks.
func (s Store) Sample(ctx context.Context, gate queue.Gate) (Sample, error) {
	reply, err := s.queue.Ask(ctx, sampleScript, queue.Named("gate", gate, "limit", url.QueryEscape(gate.Limit)))
	return Sample{
		Newest:  queue.Records(reply, "newest", readTask),
		Random:  queue.Records(reply, "random", readTask),
		OfTypes: queue.Records(reply, "ofTypes", readTask),
	}, err
}
