-- Notes that a replica runs a schedule. Ticks from before the schedule was
-- first seen, or was last changed, do not count as missed.
--
-- args.schedule  its name
-- args.spec      its expression and time zone
-- args.now       in Unix milliseconds
--
-- Reply: the time after which no tick has been claimed, in Unix milliseconds
local record = base .. 'schedule:' .. args.schedule
if redis.call('HGET', record, 'spec') ~= args.spec then
  redis.call('HSET', record, 'spec', args.spec, 'since', args.now)
end
local since, last = unpack(redis.call('HMGET', record, 'since', 'last'))
return math.max(tonumber(since), tonumber(last or 0))
