-- Creates or moves the clock's record, unless another caller did so first.
--
-- KEYS[1]  the record
-- ARGV[1]  recordTTL: its full TTL, in milliseconds
-- ARGV[2]  expected: the record as the caller read it, or '' if there was none
-- ARGV[3]  change: µs to add to it, or the Unix µs to create it with
--
-- Reply: 1 if this call changed it, else 0
redis.pcall('HDEL', KEYS[1], '') -- for a Redis that is out of memory; see ../ledger/lua/full.lua
local left = redis.call('PTTL', KEYS[1])
local record = left > 0 and redis.call('GET', KEYS[1]) or ''
if record ~= ARGV[2] then
  return 0
end
local full, time = tonumber(ARGV[1]), (tonumber(record) or 0) + tonumber(ARGV[3])
if record == '' then
  redis.call('SET', KEYS[1], ARGV[3], 'PX', ARGV[1])
elseif left > full / 2 then
  -- A new TTL could round the age by a millisecond, so it is set rarely.
  redis.call('SET', KEYS[1], string.format('%d', time), 'KEEPTTL')
else
  redis.call('SET', KEYS[1], string.format('%d', time + (full - left) * 1000), 'PX', ARGV[1])
end
return 1
