package forecast

import (
	"context"
	"slices"
	"sync"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/survey"
	"github.com/sluice/sluice/internal/rules"
	"github.com/sluice/sluice/internal/status/activity"
)

// queuesReadAtOnce hides round trips and leaves most of the connection pool to the workers.
const queuesReadAtOnce = 4

// A Reader makes forecasts from the counts in Redis. It reads no task, and changes nothing. It is safe for concurrent use.
type Reader struct {
	rdb      redis.UniversalClient
	limiter  *admit.Limiter
	activity activity.Reader
	// costed has the limits under which some rule gives a cost.
	costed  map[string]bool
	policed []policed
}

// NewReader takes the rules and policies that the workers have. It makes no Redis call.
func NewReader[R ~rules.Rule](rdb redis.UniversalClient, limiter *admit.Limiter, byType map[string][]R, policies rules.Policies) *Reader {
	r := &Reader{rdb: rdb, limiter: limiter, activity: activity.NewReader(rdb, limiter.Space()), costed: map[string]bool{}}
	r.policed = policedTypes(byType, policies)
	for _, list := range byType {
		for _, each := range list {
			if rule := rules.Rule(each); rule.Cost != nil {
				r.costed[rule.Limit] = true
			}
		}
	}
	return r
}

// A Query names what a forecast will be asked about, besides whole limits and the holder.
type Query struct {
	Keys    []queue.Gate
	Lanes   []survey.QueueLane
	Batches []Batch
	// Survey and Queues are read afresh if Survey is nil.
	Survey *survey.Survey
	Queues []survey.QueueFigures
}

// Read makes a number of calls that grows with the query, and not with the tasks or the keys that wait.
func (r *Reader) Read(ctx context.Context, query Query) (f *Forecast, err error) {
	if query.Survey == nil {
		if query.Survey, err = survey.New(ctx, r.rdb, r.limiter.Space()); err != nil {
			return nil, err
		}
		if query.Queues, err = query.Survey.Queues(ctx); err != nil {
			return nil, err
		}
	}
	queues := make([]*queueState, len(query.Queues))
	suspects := sync.OnceValues(func() ([]queue.Gate, error) { return r.suspects(ctx) })
	var group errgroup.Group
	group.SetLimit(queuesReadAtOnce)
	for i, figures := range query.Queues {
		focus := survey.Focus{Gates: query.Keys, Lanes: query.Lanes, Suspects: suspects}
		for _, b := range query.Batches {
			if b.Queue == figures.Name {
				focus.Batches = append(focus.Batches, b.ID)
			}
		}
		q := newQueueState(figures)
		queues[i] = q
		group.Go(func() (err error) {
			if q.Census, err = query.Survey.Census(ctx, figures, focus); err == nil && len(q.Lanes)+int(q.Pending+q.active) > 0 {
				q.runs, err = r.activity.Runs(ctx, q.name, r.limiter.Now())
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	r.readWorkers(ctx, queues)
	return r.forecast(ctx, queues)
}

// forecast reads the keys that the queues' lanes need, and applies the formula.
func (r *Reader) forecast(ctx context.Context, queues []*queueState) (*Forecast, error) {
	var needs []limit.Need
	for _, q := range queues {
		for _, figures := range q.Lanes {
			needs = append(needs, needsOf(figures)...)
		}
	}
	keys, err := r.readKeys(ctx, needs)
	if err != nil {
		return nil, err
	}
	f := &Forecast{now: keys.now, byLimit: map[string][]*line{}, byKey: map[queue.Gate][]*line{}, queues: map[string]*queueState{}}
	for _, q := range queues {
		f.queues[q.name] = q
		f.lines = append(f.lines, r.linesOf(q, keys)...)
	}
	for _, l := range f.lines {
		var limits []string
		for gate := range l.copiesAt {
			name, _ := gate.Split()
			if f.byKey[gate] = append(f.byKey[gate], l); !slices.Contains(limits, name) {
				f.byLimit[name], limits = append(f.byLimit[name], l), append(limits, name)
			}
		}
	}
	solve(f.lanes())
	return f, nil
}
