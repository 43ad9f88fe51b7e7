-- Notes that a task's call was answered. That stays true even if the attempt has lost the task.
--
-- ARGV[1]  id
-- ARGV[2]  result: the reply to keep, or ''
--
-- Reply: 1
local key = tasks .. ARGV[1]
if redis.call('EXISTS', key) == 1 then
  redis.call('HSET', key, 'sluice_call', 'answered')
  if ARGV[2] ~= '' then
    redis.call('HSET', key, 'result', ARGV[2])
  end
end
return 1
