-- Tells a breaker how a call went.
--
-- Arguments:
--   health         one of the numbers below
--   callStamp      the stamp of the call
--   took           how long the call took, in µs
--   isRetry        set if its task had failed before, and so may be at fault itself
--   keyDigest      for a scope that is wider than a key, a number that stands for the call's key
--   keysToOpen     on how many keys its calls must fail, up to 3
--   passedAt       the stamp of the latest call that the caller knows to have succeeded
--   passedType, passedKey   numbers that stand for that call's task type and key
--   wait           what a refusal asked for, in µs
--   status, message   the API's words
--   taskDigest     for a denial, a number that stands for the call's task
--   firstDenied    for a denial, the stamp of the task's first denied call
--
-- Reply: withAPIState's, failingSince, and taskAtFault if a denial is the task's own
local ANSWERED, TIMED_OUT, OUT_OF_CREDIT, UNAUTHORIZED, UNPAID, REFUSED = 0, 2, 3, 4, 5, 6
local FAILURES_TO_OPEN, FAILURES_TO_REOPEN, TIMEOUT_WEIGHT, MOST_KEYS = 8, 3, 3, 3
local LONGEST_GAP, LONGEST_GAP_FOR_CREDIT, LONGEST_GAP_OF_ALL = 6e6, 30e6, 120e6
local health, keyDigest, callStamp = numberArg('health'), numberArg('keyDigest'), numberArg('callStamp')
local isDenial, taskAtFault = health == UNAUTHORIZED or health == UNPAID, false

-- A call that was admitted before the breaker opened says nothing about the present.
-- Its stamp can lie a little past the opening, and a probe's lies a second past it.
local isStale = breaker and callStamp < breaker.openedAt + FIRST_GAP / 2

local function open()
  event = OPENED
  breaker.downSince = breaker.downSince > 0 and breaker.downSince or now
  breaker.openedAt, breaker.recoveringAt, breaker.admitted, breaker.probes, breaker.confirmed = now, 0, 0, 0, 0
  breaker.probeAt, breaker.likelyProbeAt = now + FIRST_GAP, now + FIRST_GAP
  breaker.probeGap, breaker.longestGap = 2 * FIRST_GAP, LONGEST_GAP
end

local function countFailure()
  breaker.failures = breaker.failures + (health == TIMED_OUT and TIMEOUT_WEIGHT or 1)
  if keyDigest ~= breaker.key1 and keyDigest ~= breaker.key2 and breaker.keys < MOST_KEYS then
    breaker.keys = breaker.keys + 1
    if breaker.keys < MOST_KEYS then
      breaker['key' .. breaker.keys] = keyDigest
    end
  end
  local enough = breaker.recoveringAt > 0 and FAILURES_TO_REOPEN or FAILURES_TO_OPEN * 2 ^ breaker.falseAlarms
  if breaker.failures >= enough and breaker.keys >= numberArg('keysToOpen') then
    open()
  end
end

-- nameCause has an open breaker say which kind of denial holds it.
local function nameCause()
  local outOfCredit, unauthorized = health == UNPAID and 1 or 0, health == UNAUTHORIZED and 1 or 0
  if breaker.outOfCredit ~= outOfCredit or breaker.unauthorized ~= unauthorized then
    event, breaker.outOfCredit, breaker.unauthorized = OPENED, outOfCredit, unauthorized
  end
end

-- notePassedAt keeps the latest success for other processes, which hear of it with their takes.
local function notePassedAt()
  if numberArg('passedAt') > breaker.passedAt then
    breaker.passedAt, breaker.passedType, breaker.passedKey = numberArg('passedAt'), numberArg('passedType'), numberArg('passedKey')
  end
end

-- If the first probe succeeds, the trouble was with the work that failed and not with the scope. More of that work
-- may follow, so the next alarm takes twice the failures. Successes in a row take that back.
local function noteSuccess()
  local wasFailing = breaker.failures > 0
  breaker.failures, breaker.failingSince, breaker.keys, breaker.key1, breaker.key2 = 0, 0, 0, 0, 0
  breaker.refusing = 0
  notePassedAt()
  if isOpen() then
    if breaker.confirmed + breaker.outOfCredit == 0 then
      event, breaker.downSince, breaker.falseAlarms = NARROWED, 0, breaker.falseAlarms + 1
    else
      event, breaker.recoveringAt = RECOVERED, now
    end
    breaker.outOfCredit, breaker.unauthorized = 0, 0
    announce()
  elseif breaker.recoveringAt == 0 and breaker.falseAlarms == 0 then
    breaker = nil
  elseif not wasFailing then
    breaker.falseAlarms = max(breaker.falseAlarms - 1, 0)
  end
end

local function noteFailure()
  breakerRoom() -- a recovery may be over
  breaker = breaker or newRecord()
  local explained = false
  if isDenial then
    explained, taskAtFault = noteDenial(numberArg('taskDigest'), numberArg('firstDenied'))
  end
  breaker.denied, breaker.refusing = isDenial and 1 or 0, health == REFUSED and 1 or 0
  notePassedAt()
  if breaker.failingSince == 0 then
    breaker.failingSince = callStamp
  end
  if health == OUT_OF_CREDIT then
    if not isOpen() or breaker.outOfCredit == 0 then
      open()
    end
    breaker.outOfCredit, breaker.unauthorized, breaker.longestGap = 1, 0, LONGEST_GAP_FOR_CREDIT
  elseif isOpen() and not isStale then
    breaker.confirmed = 1
  elseif not isOpen() and not isStale and not explained and (not args.isRetry or breaker.recoveringAt > 0) then
    countFailure()
  end
  if isOpen() and isDenial and not isStale then
    nameCause()
  end
  if isOpen() and health == TIMED_OUT then
    -- Probes that hang must not fill the workers' slots, so they go one after the other.
    local gap = min(math.floor(1.2 * numberArg('took')), LONGEST_GAP_OF_ALL)
    breaker.probeGap, breaker.longestGap = max(breaker.probeGap, gap), max(LONGEST_GAP, gap)
  elseif isOpen() and health == REFUSED then -- each probe that is refused costs its key the whole wait
    breaker.longestGap = max(LONGEST_GAP, min(math.floor(numberArg('wait') / 10), LONGEST_GAP_OF_ALL))
  end
  breaker.keepUntil = now + ((isOpen() or isDenial) and 3600e6 or 300e6)
  noteWords(numberArg('status'), args.message)
end

-- A refusal shows that the API is there. It is a failure only where it comes as evidence against a wider scope.
local isMereRefusal = health == REFUSED and keyDigest == 0
if isMereRefusal and breaker and breaker.refusing == 1 then
  return named(withAPIState({}))
elseif health == ANSWERED or isMereRefusal then
  -- An API may refuse a call for its form or its rate before it looks at the credentials.
  local passed = denials and numberArg('status') < 400
  if passed then
    local followsDenials = notePassed(callStamp)
    if breaker and breaker.denied == 1 then
      isStale = not followsDenials
    end
  end
  if breaker and not isStale then
    noteSuccess()
  elseif not passed then
    return named(withAPIState({}))
  end
else
  noteFailure()
end
save()
return named(withAPIState({taskAtFault = taskAtFault and 1, failingSince = breaker and breaker.failingSince}))
