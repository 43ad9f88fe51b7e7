package statusview

import (
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/status/report"
)

func (p *page) plainWorkers(workers []report.PlainWorker) {
	p.table(len(workers), "PLAIN ASYNQ WORKER", "PID", "QUEUES", "")
	for _, w := range workers {
		p.row(escape(w.Host), strconv.Itoa(w.PID), escape(strings.Join(w.Queues, ", ")), "not limited, unless it uses worker.Middleware")
	}
}
