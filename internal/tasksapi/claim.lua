-- Keeps an ID for one queue while a task is enqueued there. Queues lie in
-- different hash slots, so no one script can look into them all and then enqueue.
--
-- KEYS[1]  string: the queue that has the ID
-- ARGV[1]  the queue that wants it
--
-- Reply: the queue that has it now
local SECONDS = '10' -- well past the time that a request waits for Redis
local holder = redis.call('GET', KEYS[1])
if holder and holder ~= ARGV[1] then
  return holder
end
redis.call('SET', KEYS[1], ARGV[1], 'EX', SECONDS)
return ARGV[1]
