-- Keeps arrival.lua from claiming a task for a watcher that has gone.
--
-- args.timer
--
-- Reply: 1 if there was such a timer, else 0
return redis.call('DEL', args.timer)
