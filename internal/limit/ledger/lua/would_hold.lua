-- Adds to the tally of a limit that is observed and not enforced, and reads it.
--
-- KEYS[1]  the tally, a zset: "=<key>" -> calls that the key would have held. Three members hold
--          its totals, and outrank those: "since" (a time), "calls" and "held"
-- KEYS[2]  a marker that makes this call count once if it is sent twice
-- ARGV[1]  now: in µs on the shared clock
-- ARGV[2]  calls: how many to add. With 0 and no pairs, this only reads
-- Then pairs: a key, and how many of its calls would have been held. Cancelled calls can make a count negative
--
-- Reply: when reading, each member followed by its score, highest first
local now, calls = ARGV[1], ARGV[2]
local MOST_KEYS, TOTALS, KEPT_MS = 1000, 3, '604800000'
if calls == '0' and #ARGV == 2 then
  return redis.call('ZREVRANGE', KEYS[1], '0', '-1', 'WITHSCORES')
end
if redis.call('SET', KEYS[2], '1', 'NX', 'PX', '30000') then
  local held = 0
  for i = 3, #ARGV, 2 do
    held = held + ARGV[i + 1]
    if tonumber(redis.call('ZINCRBY', KEYS[1], ARGV[i + 1], '=' .. ARGV[i])) <= 0 then
      redis.call('ZREM', KEYS[1], '=' .. ARGV[i])
    end
  end
  redis.call('ZADD', KEYS[1], 'NX', now, 'since')
  redis.call('ZINCRBY', KEYS[1], calls, 'calls')
  redis.call('ZINCRBY', KEYS[1], string.format('%d', held), 'held')
  redis.call('ZREMRANGEBYRANK', KEYS[1], '0', string.format('%d', -MOST_KEYS - TOTALS - 1))
  redis.call('PEXPIRE', KEYS[1], KEPT_MS)
end
return {}
