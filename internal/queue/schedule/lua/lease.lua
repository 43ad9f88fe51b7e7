-- Leases a tick whose batch is not yet fully enqueued, unless another replica
-- holds it. The lease only saves work: two replicas that append to one batch do no harm.
--
-- args.schedule  its name
-- args.now       in Unix milliseconds
-- args.leaseEnd  in Unix milliseconds
--
-- Reply: tick; or retryAt, when the first lease of others ends; or neither if there is no such tick
local unfinished = base .. 'owed:' .. args.schedule
local tick, leased = first(unfinished)
if not tick then
  return {}
elseif tonumber(leased) > tonumber(args.now) then
  return {'retryAt', leased}
end
redis.call('ZADD', unfinished, args.leaseEnd, tick)
return {'tick', tick}
