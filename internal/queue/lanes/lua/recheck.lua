-- Marks one page of the sleeping gates for a recheck; see claim.lua.
--
-- args.now
-- args.cursor   of the scan
-- args.pattern  which gates
--
-- Reply: the next cursor
local page = redis.call('ZSCAN', due, args.cursor, 'MATCH', args.pattern, 'COUNT', '300')
for i = 1, #page[2], 2 do
  if tonumber(page[2][i + 1]) > tonumber(args.now) then
    -- Urgent gates go first, since the limiter keeps no room for urgent tasks that it has not yet refused.
    -- That holds also for one that a sweep has marked already.
    redis.call('ZADD', base .. 'recheck', 'LT', decodeGate(page[2][i]).urgent and '0' or args.now, page[2][i])
    ring()
  end
end
return page[1]
