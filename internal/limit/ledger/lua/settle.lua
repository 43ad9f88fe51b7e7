-- Gives tokens back, charges more, or frees a concurrency slot.
--
-- Arguments:
--   tokens         how many to charge or, if negative, to give back
--   grantStamp     the stamp of the grant that they came from
--   isSettlement   set if the call was made and its cost corrected; else the tokens were never spent
--   holder         the name of a slot to free
--   seen           as in take.lua
--
-- Reply: lost, with nothing done, if Redis has less than the caller saw. Else, if tokens were counted, head and used as in take.lua
local tokens, seen = numberArg('tokens'), args.seen and numbersIn(args.seen)
if seen and (seen[1] ~= createdAt or updatedAt < seen[2]) then
  return named({lost = 1})
end
local opened = args.holder and redis.call('ZREM', KEYS[2], args.holder) == 1
if tokens ~= 0 and firstDelivery() then
  if tokens > 0 then
    spend(tokens)
  else
    giveBack(-tokens, numberArg('grantStamp'), args.isSettlement)
    opened = true
  end
end
if opened then
  announce()
end
local reply = {}
if stored.m or tokens > 0 then
  save()
  if tokens ~= 0 then
    reply.head, reply.used = headText(), {}
    for i = 1, declared do
      reply.used[i] = used(windows[i])
    end
  end
end
return named(reply)
