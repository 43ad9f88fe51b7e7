-- Notes a key in one of the indexes of list.lua.
--
-- KEYS[1]  the index
-- ARGV[1]  now: in µs on the shared clock
-- ARGV[2]  pair: the limit and key
-- ARGV[3]  listedUntil
--
-- Reply: 1
local now, pair, listedUntil = ARGV[1], ARGV[2], ARGV[3]
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now)
redis.call('ZADD', KEYS[1], listedUntil, pair)
local keepFor = math.ceil((listedUntil - now) / 1000) + 1
if redis.call('PTTL', KEYS[1]) < keepFor then
  redis.call('PEXPIRE', KEYS[1], string.format('%d', keepFor))
end
return 1
