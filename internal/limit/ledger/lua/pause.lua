-- Pauses a key because the API refused a call. The longer of two pauses stands.
--
-- arg(1)  wait: what the API asked for in µs, or 0 to back off. A backoff is one second, and doubles
--         while the first calls after each pause are refused too. A learnt rate takes its place
-- arg(2)  maxLength: the longest pause allowed, in µs
-- arg(3)  refusedStamp: the stamp of the call that the API refused
-- arg(4)  steadyRate: the tokens each µs at which the key restarts
-- arg(5)  adapts: 1 to learn the API's rate; see adapt.lua
-- arg(6)  position: the ledger's spent just after the refused call
-- arg(7)  cost: that call's tokens
-- arg(8)  isRepeat: 1 if the same task was refused before
-- arg(9)  words: "<status> <message>"
--
-- Reply: {when the pause ends, then apiState's}
local maxLength, refusedStamp, steadyRate = tonumber(arg(2)), tonumber(arg(3)), tonumber(arg(4))
local length = min(tonumber(arg(1)), maxLength)
local ends, backoffs = pause and pause.ends or 0, pause and pause.backoffs or 0

-- A slow call's position may come from an earlier ledger, which has expired since.
local position = refusedStamp < createdAt and 0 or min(tonumber(arg(6)), spent)
local learntPause = arg(5) == '1' and adaptToRefusal(position, tonumber(arg(7)), length, arg(8) == '1', steadyRate)
if learntPause then
  ends = max(ends, now + min(learntPause, maxLength))
elseif length > 0 or ends <= now then -- calls that were out together count as one backoff
  if length == 0 then
    backoffs = refusedStamp > ends + 2e6 and 0 or backoffs
    length, backoffs = min(1e6 * 2 ^ min(backoffs, 9), 300e6, maxLength), backoffs + 1
  end
  ends = max(ends, now + length)
  caps.ramp = {from = ends, ends = ends + 1e6, left = 1, refill = steadyRate, spentThen = 0}
end
if not learntPause or ends > now then
  pause = {ends = ends, backoffs = backoffs}
end
noteWords(arg(9))
save()
return {ends, unpack(apiState())}
