-- Lists an index of paused or troubled keys, which status reads.
--
-- KEYS[1]  a zset: "limit=key" -> until when it is listed
-- ARGV[1]  now: in µs on the shared clock
-- ARGV[2]  lastRank: that of the last key wanted, or -1 for all
--
-- Reply: the keys, each followed by its end, latest first
local now, lastRank = ARGV[1], ARGV[2]
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now)
return redis.call('ZREVRANGE', KEYS[1], '0', lastRank, 'WITHSCORES')
