-- Notes a paused or troubled key in an index that status reads, and lists that index.
--
-- KEYS[1]  a zset: "limit=key" -> until when it is listed
-- ARGV[1]  now: in µs on the shared clock
-- ARGV[2]  pair: the limit and key to note, or '' to list
-- ARGV[3]  until when it is listed; or to list, the rank of the last key wanted
--
-- Reply: the keys, each followed by its end, latest first
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', ARGV[1])
if ARGV[2] == '' then
  return redis.call('ZREVRANGE', KEYS[1], '0', ARGV[3], 'WITHSCORES')
end
redis.call('ZADD', KEYS[1], ARGV[3], ARGV[2])
local keep = math.ceil((tonumber(ARGV[3]) - tonumber(ARGV[1])) / 1000) + 1
if redis.call('PTTL', KEYS[1]) < keep then
  redis.call('PEXPIRE', KEYS[1], string.format('%d', keep))
end
return {}
