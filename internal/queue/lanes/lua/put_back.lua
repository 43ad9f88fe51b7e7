-- Undoes the start of a task that was never handed to asynq. It becomes the first pending task.
--
-- ARGV[1]  id
-- ARGV[2]  attempt: the one that started it
-- ARGV[3]  pendingSince: in Unix nanoseconds
-- ARGV[4]  mark: the one it had while it was parked, so that it keeps its place, or ''
-- ARGV[5]  hold: likewise
--
-- Reply: 1, or 0 if that attempt no longer has the task
local id = ARGV[1]
local task = redis.call('HMGET', tasks .. id, 'state', 'sluice')
if task[1] ~= 'active' or task[2] ~= '@' .. ARGV[2] then
  return 0
end
redis.call('LREM', asynq .. 'active', '1', id)
redis.call('ZREM', asynq .. 'lease', id)
redis.call('HSET', tasks .. id, 'state', 'pending', 'pending_since', ARGV[3], 'sluice', ARGV[4])
forgetCall(id, ARGV[2])
if ARGV[5] ~= '' then
  redis.call('HSET', tasks .. id, 'sluice_hold', ARGV[5])
end
redis.call('RPUSH', pending, id)
return 1
