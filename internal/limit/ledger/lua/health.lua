-- Tells a breaker how a call went.
--
-- Arguments:
--   health         one of the numbers below
--   callStamp      the stamp of the call
--   took           how long the call took, in µs
--   isRetry        set if its task had failed before, and so may be at fault itself
--   keyDigest      for the breaker of a whole limit, a number that stands for the call's key
--   status, message   the API's words
--   taskDigest     for a denial, a number that stands for the call's task
--   firstDenied    for a denial, the stamp of the task's first denied call
--
-- Reply: withAPIState's, and taskAtFault if a denial is the task's own
local ANSWERED, TIMED_OUT, OUT_OF_CREDIT, UNAUTHORIZED, UNPAID = 0, 2, 3, 4, 5
local FAILURES_TO_OPEN, FAILURES_TO_REOPEN, TIMEOUT_WEIGHT, KEYS_TO_OPEN = 8, 3, 3, 3
local LONGEST_GAP, LONGEST_GAP_FOR_CREDIT, LONGEST_GAP_FOR_TIMEOUTS = 6e6, 30e6, 120e6
local health, keyDigest = numberArg('health'), numberArg('keyDigest')
local isDenial, taskAtFault = health == UNAUTHORIZED or health == UNPAID, false

-- A call that was admitted before the breaker opened says nothing about the present.
-- Its stamp can lie a little past the opening, and a probe's lies a second past it.
local isStale = breaker and numberArg('callStamp') < breaker.openedAt + FIRST_GAP / 2

local function open()
  event = OPENED
  breaker.downSince = breaker.downSince > 0 and breaker.downSince or now
  breaker.openedAt, breaker.recoveringAt, breaker.admitted = now, 0, 0
  breaker.probeAt, breaker.probeGap, breaker.longestGap = now + FIRST_GAP, 2 * FIRST_GAP, LONGEST_GAP
end

local function countFailure()
  breaker.failures = breaker.failures + (health == TIMED_OUT and TIMEOUT_WEIGHT or 1)
  if keyDigest ~= breaker.key1 and keyDigest ~= breaker.key2 and breaker.keys < KEYS_TO_OPEN then
    breaker.keys = breaker.keys + 1
    if breaker.keys < KEYS_TO_OPEN then
      breaker['key' .. breaker.keys] = keyDigest
    end
  end
  local enough = breaker.recoveringAt > 0 and FAILURES_TO_REOPEN or FAILURES_TO_OPEN
  if breaker.failures >= enough and (keyDigest == 0 or breaker.keys >= KEYS_TO_OPEN) then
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

if health == ANSWERED then
  -- An API may refuse a call for its form or its rate before it looks at the credentials.
  local passed = denials and numberArg('status') < 400
  if passed then
    local followsDenials = notePassed(numberArg('callStamp'))
    if breaker and breaker.denied == 1 then
      isStale = not followsDenials
    end
  end
  if not breaker or isStale then
    if passed then
      save()
    end
    return named(withAPIState({}))
  elseif isOpen() then
    event, breaker.recoveringAt, breaker.outOfCredit, breaker.unauthorized = RECOVERED, now, 0, 0
    announce()
  elseif breaker.recoveringAt == 0 then
    breaker = nil
  end
  if breaker then
    breaker.failures, breaker.keys, breaker.key1, breaker.key2 = 0, 0, 0, 0
  end
else
  breakerRoom() -- a recovery may be over
  breaker = breaker or newRecord()
  local explained = false
  if isDenial then
    explained, taskAtFault = noteDenial(numberArg('taskDigest'), numberArg('firstDenied'))
  end
  breaker.denied = isDenial and 1 or 0
  if health == OUT_OF_CREDIT then
    if not isOpen() or breaker.outOfCredit == 0 then
      open()
    end
    breaker.outOfCredit, breaker.unauthorized, breaker.longestGap = 1, 0, LONGEST_GAP_FOR_CREDIT
  elseif not isOpen() and not isStale and not explained and (not args.isRetry or breaker.recoveringAt > 0) then
    countFailure()
  end
  if isOpen() and isDenial and not isStale then
    nameCause()
  end
  if isOpen() and health == TIMED_OUT then
    -- Probes that hang must not fill the workers' slots, so they go one after the other.
    local gap = min(math.floor(1.2 * numberArg('took')), LONGEST_GAP_FOR_TIMEOUTS)
    breaker.probeGap, breaker.longestGap = max(breaker.probeGap, gap), max(LONGEST_GAP, gap)
  end
  breaker.keepUntil = now + ((isOpen() or isDenial) and 3600e6 or 300e6)
  noteWords(numberArg('status'), args.message)
end
save()
return named(withAPIState({taskAtFault = taskAtFault and 1}))
