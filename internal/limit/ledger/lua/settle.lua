-- Gives tokens back, charges more, or frees a concurrency slot.
--
-- Arguments:
--   tokens         how many to charge or, if negative, to give back
--   grantStamp     the stamp of the grant that they came from
--   isSettlement   set if the call was made and its cost corrected; else the tokens were never spent
--   holder         the name of a slot to free
--
-- Reply: 1
local tokens = numberArg('tokens')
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
if stored.m or tokens > 0 then
  save()
end
return 1
