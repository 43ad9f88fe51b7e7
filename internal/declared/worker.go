package declared

import (
	"slices"
	"time"
)

const (
	reportEvery = 5 * time.Second
	// reportLasts is how long a worker that has not said that it stops counts as running.
	reportLasts = 3 * reportEvery
	// stopTogether is how far apart the workers of a fleet may stop, and none replace another.
	stopTogether = time.Minute
	// keptUnserved is how long a stopped worker counts while others run, if they do not serve its queues.
	keptUnserved = 7 * 24 * time.Hour
)

// A worker is one publisher's latest report. Times are Unix microseconds on the shared clock.
type worker struct {
	id, digest string

	Name   string   `json:"name"`
	Queues []string `json:"queues,omitempty"`
	// Since is when it first reported this declaration.
	Since   int64 `json:"since"`
	Seen    int64 `json:"seen"`
	Stopped bool  `json:"stopped,omitempty"`
	Role    Role  `json:"role"`
}

// A Role says whom a publisher can replace.
type Role string

const (
	// Worker replaces any that has stopped, once it serves the same queues.
	Worker Role = "worker"
	// Scheduler declares only schedules, so it replaces only schedulers.
	Scheduler Role = "scheduler"
	// Batch is a worker that runs one batch. It replaces nobody, and counts only while it runs.
	Batch Role = "batch"
	// Proxy serves the proxy and no tasks. It too replaces nobody, and counts only while it runs.
	Proxy Role = "proxy"
)

func (w worker) runs(now time.Time) bool {
	return !w.Stopped && now.Sub(time.UnixMicro(w.Seen)) <= reportLasts
}

// sortOut tells the workers that count from those to forget. One that has stopped counts until others
// have taken over all its queues. So a service that is down keeps its limits, and a new release replaces the old.
func sortOut(workers []worker, now time.Time) (current, gone []worker) {
	for _, w := range workers {
		if w.runs(now) || w.Role != Batch && w.Role != Proxy && !w.isReplaced(workers, now) {
			current = append(current, w)
		} else {
			gone = append(gone, w)
		}
	}
	return current, gone
}

func (w worker) isReplaced(workers []worker, now time.Time) bool {
	unserved := slices.Clone(w.Queues)
	for _, other := range workers {
		outlivedBy := time.Duration(other.Seen-w.Seen) * time.Microsecond
		stoppedTogether := !other.runs(now) && other.Since <= w.Seen && outlivedBy <= stopTogether
		if stoppedTogether || other.Role != Worker && other.Role != w.Role {
			continue
		}
		unserved = slices.DeleteFunc(unserved, func(queue string) bool { return slices.Contains(other.Queues, queue) })
		if len(unserved) == 0 || outlivedBy > keptUnserved {
			return true
		}
	}
	return false
}
