package sim

import (
	"cmp"
	"time"
)

// troubleWait is the Retry-After of a [Trouble] that sets none.
const troubleWait = 2 * time.Second

// A Trouble is a time in which the API mistreats the calls that match all the conditions that are set.
type Trouble struct {
	Reply   Reply
	At, For time.Duration
	// Drags is added to the time of each call. With the reply [Accepted], the tasks are merely long.
	Drags time.Duration
	// Wait is the Retry-After of a refusal, if the API names waits. With NamesEnd it is the rest of the trouble instead.
	Wait     time.Duration
	NamesEnd bool
	// Locked has a refusal say, as Stripe's does, that another request holds the call's object.
	Locked bool

	Type    string
	Tenants Tenants
	Jobs    Jobs
	// Member spares the calls that go to the pool's other members.
	Member string
	// OneJobIn picks the same jobs in every attempt.
	OneJobIn int
	// Once spares all but the first call of each job.
	Once bool
}

// Jobs are those numbered from First, Count in all.
type Jobs struct{ First, Count int }

func (j Jobs) has(job *Job) bool { return job.Number >= j.First && job.Number < j.First+j.Count }

func (t Trouble) span() span { return span{t.At, t.At + t.For} }

// felt is the trouble's span, with the time to recover from it.
func (t Trouble) felt() span { return t.span().widened(0, t.Drags+apiRecovery) }

func (t Trouble) hits(job *Job) bool {
	return len(job.Type.Needs) > 0 && (t.Type == "" || t.Type == job.Type.Name) &&
		(t.Tenants.Count == 0 || t.Tenants.has(job.Tenant)) &&
		(t.Jobs.Count == 0 || t.Jobs.has(job)) &&
		(t.OneJobIn == 0 || job.Number%t.OneJobIn == 0)
}

func (t Trouble) hitsCall(call *Call) bool {
	return t.hits(call.Job) && (t.Member == "" || t.Member == call.Member)
}

// picksJobs tells whether the trouble is with single jobs, whatever their type and tenant.
func (t Trouble) picksJobs() bool { return t.Jobs.Count > 0 || t.OneJobIn > 0 }

// waitAt gives the wait, in whole seconds, that the API may name for a call that it gets at a moment.
func (t Trouble) waitAt(now time.Duration) time.Duration {
	switch {
	case t.Reply != Refused:
		return 0
	case t.NamesEnd:
		return (t.span().to - now).Truncate(time.Second) + time.Second
	default:
		return cmp.Or(t.Wait, troubleWait)
	}
}
