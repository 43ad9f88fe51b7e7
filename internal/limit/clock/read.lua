-- Reads the shared clock, and takes or renews its lease if asked to.
--
-- KEYS[1]  the record: shared time, in microseconds, when its TTL was last set
-- KEYS[2]  the lease: its holder's name
-- ARGV[1]  recordTTL: the record's full TTL, in milliseconds
-- ARGV[2]  leaseTTL: in milliseconds, or 0 to leave the lease alone
-- ARGV[3]  caller: the name to hold the lease under
--
-- Reply: {record, or '' if there is none; its age in milliseconds; holder; the lease's PTTL}
local holder = redis.call('GET', KEYS[2])
if ARGV[2] ~= '0' and (not holder or holder == ARGV[3]) then
  -- pcall, so that reading still works when Redis is out of memory.
  redis.pcall('SET', KEYS[2], ARGV[3], 'PX', ARGV[2])
  holder = holder or redis.call('GET', KEYS[2])
end
local left = redis.call('PTTL', KEYS[1])
local record = left > 0 and redis.call('GET', KEYS[1])
return {record or '', tonumber(ARGV[1]) - left, holder or '', redis.call('PTTL', KEYS[2])}
