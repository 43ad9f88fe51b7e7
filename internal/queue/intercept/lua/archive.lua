-- Moves an active task to asynq's archive, and deletes some of the tasks there that are too old.
--
-- ARGV[1]  id
-- ARGV[2]  message: with its last error
-- ARGV[3]  now: in Unix seconds, as are the next two
-- ARGV[4]  cutoff: tasks that were archived before this are too old
-- ARGV[5]  statsExpiry: when today's counters expire
-- ARGV[6], ARGV[7]  the keys of today's counters of processed and failed tasks
--
-- Reply: OK, or the error NOT FOUND if the task is not active
local id, archive = ARGV[1], asynq .. 'archived'
if redis.call('LREM', asynq .. 'active', '0', id) == 0 then
  return redis.error_reply('NOT FOUND')
end
redis.call('ZREM', asynq .. 'lease', id)
redis.call('ZADD', archive, ARGV[3], id)
redis.call('HSET', tasks .. id, 'state', 'archived', 'msg', ARGV[2])
redis.call('HDEL', tasks .. id, 'sluice_call') -- only a person runs it again

for _, today in ipairs({ARGV[6], ARGV[7]}) do
  redis.call('INCR', today)
  redis.call('EXPIREAT', today, ARGV[5])
end
redis.call('INCR', asynq .. 'processed')
redis.call('INCR', asynq .. 'failed')

for _, old in ipairs(redis.call('ZRANGEBYSCORE', archive, '-inf', ARGV[4], 'LIMIT', '0', '100')) do
  redis.call('DEL', tasks .. old)
  redis.call('ZREM', archive, old)
end
return redis.status_reply('OK')
