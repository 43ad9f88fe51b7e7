-- Gives tokens back, charges more, or frees a concurrency slot.
--
-- arg(1)  tokens: how many to charge or, if negative, to give back
-- arg(2)  grantStamp: the stamp of the grant that they came from
-- arg(3)  isSettlement: 1 if the call was made and its cost corrected, 0 if the tokens were never spent
-- arg(4)  holder: the name of a slot to free, or ''
--
-- Reply: 1
local tokens = tonumber(arg(1))
local opened = arg(4) ~= '' and redis.call('ZREM', KEYS[2], arg(4)) == 1
if tokens ~= 0 and firstDelivery() then
  if tokens > 0 then
    spend(tokens)
  else
    giveBack(-tokens, tonumber(arg(2)), arg(3) == '1')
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
