-- Undoes the start of a task that was never handed to asynq. It becomes the first pending task.
--
-- args.id
-- args.attempt       the one that started it
-- args.pendingSince  in Unix nanoseconds
-- args.mark          the one it had while it was parked, if it was, so that it keeps its place
-- args.hold          likewise
--
-- Reply: 1, or 0 if that attempt no longer has the task
if not undoStart(args.id, args.attempt, args.hold) then
  return 0
end
redis.call('HSET', tasks .. args.id, 'state', 'pending', 'pending_since', args.pendingSince, 'sluice', args.mark or '')
redis.call('RPUSH', pending, args.id)
return 1
