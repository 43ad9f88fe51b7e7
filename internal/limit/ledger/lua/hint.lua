-- Caps a key at the room that the API reports, where that is less than we counted.
--
-- Arguments:
--   reportedRoom   the tokens that the API says are left
--   spentThen      the ledger's spent just after the tokens of the call that got the report
--   holdsFor       how long the report holds, in µs
--   refill         the tokens that open each µs meanwhile
--
-- Reply: 1 if the key is now capped, else 0
local spentThen, holdsFor, old = numberArg('spentThen'), numberArg('holdsFor'), caps.hint
if old and old.spentThen > spentThen then -- a later call's report came first
  return 1
end
-- The report cannot know of calls that were admitted after its own.
local left, longestPeriod = numberArg('reportedRoom') - max(0, spent - spentThen), 0
for i = 1, declared do
  longestPeriod = max(longestPeriod, windows[i].period)
end
-- A report of more room than we count says nothing new, unless it spans more than our
-- windows do. APIs round their resets up to a second.
if left >= room() and holdsFor <= longestPeriod + 1e6 then
  caps.hint = nil
else
  caps.hint = {from = now, ends = now + holdsFor, left = left, refill = numberArg('refill'), spentThen = spentThen}
end
if old and (not caps.hint or left > old.left) then
  announce()
end
if old or caps.hint then
  save()
end
return caps.hint and 1 or 0
