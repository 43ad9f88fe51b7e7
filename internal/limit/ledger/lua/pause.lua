-- Pauses a key because the API refused a call. The longer of two pauses stands.
--
-- Arguments:
--   wait           what the API asked for in µs, or 0 to back off. A backoff is one second, and doubles
--                  while the first calls after each pause are refused too. A learnt rate takes its place
--   maxLength      the longest pause allowed, in µs
--   refusedStamp   the stamp of the call that the API refused
--   steadyRate     the tokens each µs at which the key restarts
--   adapts         set to learn the API's rate; see adapt.lua
--   position       the ledger's spent just after the refused call
--   cost           that call's tokens
--   refusals       how often in a row the same task was refused before
--   wasAtFault     set if the last of those was its own
--   sharedIsSlowed set if the API has been found to allow less of a limit that this key shares
--   status, message   the API's words
--
-- Reply: withAPIState's, and
--   pausedUntil
--   taskAtFault    the key is not paused, because the refusal is the task's own
--   isNews         the key has not been refused lately
--   isUnexplained  the key's own calls do not account for the refusal, and its last call passed
local maxLength, refusedStamp, steadyRate = numberArg('maxLength'), numberArg('refusedStamp'), numberArg('steadyRate')
local length = min(numberArg('wait'), maxLength)
local ends, backoffs = pause and pause.ends or 0, pause and pause.backoffs or 0

-- A slow call's position may come from an earlier ledger, which has expired since.
local position = refusedStamp < createdAt and 0 or min(numberArg('position'), spent)
local cost = numberArg('cost')

-- Only refusals are reported, so a call that was admitted since the last one counts as having passed.
local refusals, othersPassed = numberArg('refusals'), position - cost > (pause and pause.spentThen or 0)
if othersPassed and ends <= now and isTasksOwn(refusals, length > 0) then
  local spentThen = refusals == 0 and position or (pause and pause.spentThen or 0) + cost
  pause = {ends = refusals == 0 and now or ends, backoffs = backoffs, spentThen = spentThen}
  if refusals == 0 then
    noteDoubt(length > 0)
  end
  if adapt then
    excuse(cost, refusals == 1 or refusals > 1 and not args.wasAtFault)
  end
  noteWords(numberArg('status'), args.message)
  save()
  return named(withAPIState({taskAtFault = 1}))
end

local isNews = not pause and not isLearnt()
local isQuiet = (spent - cost) / cost <= (now - createdAt) / 1e6 -- at most a call a second
local isUnexplained = isNews and (isQuiet or args.sharedIsSlowed) or othersPassed and isQuiet and not isLearnt()

local learns = args.adapts and not (isUnexplained and args.sharedIsSlowed)
local learntPause = learns and adaptToRefusal(position, cost, length, refusals > 0, steadyRate)
if learns and refusals == 0 and adapt then
  noteDoubt(length > 0)
end
if length > 0 then -- the refusal may have come as late as the stamp
  ends = max(ends, stamp + length)
end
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
pause = {ends = ends, backoffs = backoffs, spentThen = spent}
if lastStamp > now then -- some process may hold tokens that it has yet to spend
  publish('paused ')
end
noteWords(numberArg('status'), args.message)
save()
return named(withAPIState({pausedUntil = ends, isNews = isNews and 1, isUnexplained = isUnexplained and 1}))
