package limit

import "context"

// AdmitFurther waits for room for one more request of a task whose own cost has paid for its first, such as
// the next hop of a redirect. It gives up at the deadline of ctx. A task with no limits always has room.
func AdmitFurther(ctx context.Context) (Refusal, error) {
	task := FromContext(ctx)
	if task == nil || len(task.Needs()) == 0 {
		return Refusal{}, nil
	}
	task.lock()
	clear(task.task.prepaid[:])
	l := task.shares[0].grant.key.limit.limiter
	task.unlock()
	giveUp, _ := ctx.Deadline()
	request, refusal, err := l.AdmitRequest(ctx, task.Needs(), giveUp)
	request.Done() // its slots are the task's
	return refusal, err
}
