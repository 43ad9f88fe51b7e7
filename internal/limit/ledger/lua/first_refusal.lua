-- Remembers when an API first refused a task, for a worker that cannot note that on the task.
--
-- KEYS[1]  that time, in µs on the shared clock
-- ARGV[1]  now
-- ARGV[2]  keepFor: how long to remember it if no further refusal comes, in ms
--
-- Reply: the time of the first refusal
local now, keepFor = ARGV[1], ARGV[2]
redis.call('SET', KEYS[1], now, 'NX')
redis.call('PEXPIRE', KEYS[1], keepFor)
return redis.call('GET', KEYS[1])
