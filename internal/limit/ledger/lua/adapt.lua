-- Functions that learn the rate at which the API really accepts a key's calls. Rates are tokens each µs.
--
-- One refusal proves nothing, so the first only pauses the key. If the API accepts calls after that
-- pause and then refuses again, the key is paced at a learnt rate, which is corrected in rounds.
-- A round has at least ROUND_CALLS calls and lasts at least roundSpan:
--   with refusals     the rate becomes a little less than what the API accepted
--   with none         it grows, slowly at first and then faster, until it is forgotten at topRate
-- Refusals in a row (a run) mean that a window of the API's is full, and pause the key until it has room.
-- A refusal that names a wait of about a whole window is costly, so it ends the round at once; see stepBack.
--
-- Only refusals are reported. Every other token that the ledger has spent counts as accepted, and a
-- call's position, which is the ledger's spent just after it, tells which calls came before it.
--
-- The record `adapt` has these numbers:
--   rate, topRate       rate is 0 after the first refusal
--   credit, creditAt    tokens that the rate has opened and that are not spent. A call may run it into debt
--   unit, unitCalls     a usual call's cost, and how many calls that is the mean of
--   heavyRefusals       how many more of the latest refusals were of heavy calls than of light ones; see paceCall
--   rounds, cleanRounds, topRounds    how many there have been: in all, since the last refusal, and at topRate
--   roundSpan, roundFrom (a position), roundRefused, roundBusy (its time, less idle spells), roundPaused
--   roundRuns, firstRunFrom (a position), roundRepeats (tokens), roundWait (a costly one)
--   runAt, runFrom, runTo (positions), runRefused, runTasks, runPause, runPausedUntil
--   cycleAt, cycleFrom, cycleRefused    since the end of a long pause
--   lastBurst, heldRate                 see stepBack
--   lastAccepted, fallRounds, fallFromAccepted, fallSent, fallRefused, noise, noiseRounds    see noticeNoise
--   doubts, excused     see excuse.lua
--   keepUntil
local ROUND_CALLS, SHORTEST_ROUND = 20, 1e6
local JUST_UNDER, DEEPEST_CUT = 0.97, 0.25
local FIRST_GROWTH, FASTEST_GROWTH, ROUNDS_AT_TOP = 0.01, 0.5, 10
local STEP_BACK, WAITS_BETWEEN_TRIES = 0.93, 30
local UNIT_CALLS = 16
local MOST_CREDIT, RUNS_OF_AN_EMPTY_BUCKET = 300e3, 4
local LONG_PAUSE, MEMORY = 2e6, 600e6

local function isLearnt()
  return adapt and adapt.rate > 0
end

local function shortestWindow()
  local shortest
  for i = 1, declared do
    shortest = shortest and shortest.period <= windows[i].period and shortest or windows[i]
  end
  return shortest
end

local function startRound()
  adapt.roundFrom, adapt.roundRefused, adapt.roundBusy, adapt.roundPaused = spent, 0, 0, 0
  adapt.roundRuns, adapt.roundRepeats, adapt.roundWait = 0, 0, 0
end

-- keepLonger has the record outlast a wait, and then an idle spell of ten minutes or more.
local function keepLonger(wait)
  local w = shortestWindow()
  local roundTime = ROUND_CALLS * min(adapt.unit / adapt.rate, 3600e6)
  adapt.keepUntil = max(adapt.keepUntil, math.floor(now + wait + max(MEMORY, w and 2 * w.period or 0, 10 * roundTime)))
end

local function startCycle()
  adapt.cycleAt, adapt.cycleFrom, adapt.cycleRefused = now, spent, 0
end

local function cycleRate(upTo)
  return max(0, upTo - adapt.cycleFrom - adapt.cycleRefused) / max(now - adapt.cycleAt, 1)
end

-- An API that stays full for long counts over a long window, so going too fast shows only that much later.
local function allowForWindow(fullFor)
  local w = shortestWindow()
  adapt.roundSpan = max(adapt.roundSpan, min(fullFor, w and w.period or 0))
end

-- noticeNoise looks at a round with refusals. At a real limit, the accepted rate stays the same when we slow
-- down. If it keeps falling, calls are refused whatever the rate, and that share is put up with for a while.
local function noticeNoise(acceptedRate, hasFallen)
  adapt.fallRounds = hasFallen and adapt.fallRounds + 1 or 0
  if adapt.fallRounds <= 1 then -- the first fall may be to a real limit, so count from after it
    adapt.fallFromAccepted, adapt.fallSent, adapt.fallRefused = acceptedRate, 0, 0
  end
  adapt.lastAccepted = acceptedRate
  if adapt.fallRounds < 4 or adapt.rate > 0.8 * adapt.fallFromAccepted then
    return false
  end
  adapt.noise, adapt.noiseRounds = adapt.fallRefused / max(adapt.fallSent, 1), 40
  adapt.rate, adapt.cleanRounds, adapt.fallRounds, adapt.lastAccepted = adapt.fallFromAccepted, 5, 0, 0
  return true
end

-- A token bucket accepts all calls until it is empty, and from then on refuses some evenly. Several
-- runs in one round show that, and then the part of the round before them says nothing.
local function lossSinceEmptied()
  local sent = adapt.runTo - adapt.firstRunFrom
  return adapt.roundRuns >= RUNS_OF_AN_EMPTY_BUCKET and adapt.noise == 0 and sent > 0 and min(adapt.roundRefused / sent, 0.25) or 0
end

local function slowDown(sent)
  local accepted = max(0, sent - adapt.roundRefused - adapt.roundRepeats)
  local acceptedRate = accepted / max(adapt.roundBusy + adapt.roundPaused, sent / adapt.rate)
  acceptedRate = min(acceptedRate, (1 - lossSinceEmptied()) * adapt.rate)
  if adapt.roundPaused >= LONG_PAUSE or adapt.rounds == 0 then
    -- Such a round, like the first, saw only the end of the API's window. The cycle saw all of it.
    acceptedRate = max(acceptedRate, min(cycleRate(spent), adapt.rate))
    allowForWindow(2 * adapt.roundPaused)
    if now - adapt.cycleAt >= 2 * adapt.roundSpan then -- a shorter one may hold nothing but a pause
      startCycle()
    end
  end
  -- With a long window a deep cut takes long to undo, so stay above what the API took in the last period.
  local w = shortestWindow()
  if w and not w.drains and adapt.roundSpan > LONG_PAUSE and lossSinceEmptied() == 0 then
    acceptedRate = max(acceptedRate, min((used(w) - adapt.roundRefused) / w.period, adapt.rate))
  end
  if noticeNoise(acceptedRate, acceptedRate > 0.7 * adapt.rate and acceptedRate < 0.985 * adapt.lastAccepted) then
    return
  end
  -- A window refuses a whole call for the least excess, so the limit lies up to a call above what it accepted.
  local limit = acceptedRate + min((adapt.rate - acceptedRate) / 2, adapt.unit / 3 / adapt.roundSpan)
  adapt.rate = max(JUST_UNDER * limit, DEEPEST_CUT * adapt.rate)
  adapt.cleanRounds = min(adapt.cleanRounds, 0)
end

-- stepBack ends a round in which a refusal cost a wait, after which the API's window is empty. If the API took
-- about the same burst after each of two waits, that is what its window holds. Otherwise the rate was
-- only a little too high. It is then held just below, for long enough that the next try costs little in all.
local function stepBack()
  local burst = max(0, spent - adapt.cycleFrom - adapt.cycleRefused) / min(adapt.roundWait, adapt.roundSpan)
  local limit = math.abs(burst - adapt.lastBurst) <= burst / 4 and min(burst, adapt.rate) or adapt.rate
  local acceptedRate = min(cycleRate(spent), adapt.rate)
  adapt.lastBurst = burst
  startCycle()
  if burst == 0 then -- an API that takes nothing says nothing of its rate
    return
  end
  -- Cycles differ so much in length that each is compared with the best, and not with the last.
  if noticeNoise(acceptedRate, limit > 0.7 * adapt.rate and acceptedRate < adapt.fallFromAccepted) then
    return
  end
  if limit < adapt.rate or adapt.rounds == 0 then -- the first round's rate is a guess, and not worth holding
    adapt.rate, adapt.cleanRounds, adapt.heldRate = max(JUST_UNDER * limit, DEEPEST_CUT * adapt.rate), 0, 0
  else
    adapt.rate = max(STEP_BACK * adapt.rate, adapt.heldRate < adapt.rate and adapt.heldRate or 0)
    local roundTime = max(adapt.roundSpan, ROUND_CALLS * adapt.unit / adapt.rate)
    adapt.heldRate, adapt.cleanRounds = adapt.rate, -math.floor(WAITS_BETWEEN_TRIES * min(adapt.roundWait / roundTime, 1))
  end
  adapt.lastAccepted = adapt.rate -- the wait was no part of what the API can keep up
end

local function speedUp()
  if adapt.cleanRounds >= 0 then
    adapt.rate = min(adapt.rate * (1 + min(FIRST_GROWTH * 2 ^ min(adapt.cleanRounds, 10), FASTEST_GROWTH)), adapt.topRate)
  end
  adapt.cleanRounds = adapt.cleanRounds + 1
  adapt.topRounds = adapt.rate >= adapt.topRate and adapt.topRounds + 1 or 0
  if adapt.topRounds >= ROUNDS_AT_TOP and adapt.noiseRounds == 0 then
    adapt, event = nil, FORGOTTEN
  end
end

-- endRoundIfDue must not be called during a run, since nothing is known until the run is over.
local function endRoundIfDue()
  local sent, unit = spent - adapt.roundFrom, adapt.unit
  local expected = adapt.noise * sent / unit
  local tooMany = adapt.roundRefused / unit > (adapt.noise > 0 and expected + 3 * math.sqrt(expected) + 1 or 0)
  local long = sent >= max(ROUND_CALLS * unit, adapt.rate * (tooMany and SHORTEST_ROUND or adapt.roundSpan))
  local urgent = tooMany and adapt.roundRefused >= max(5 * unit, 0.35 * sent) or
    adapt.roundPaused >= LONG_PAUSE or lossSinceEmptied() > 0
  if adapt.roundWait == 0 and (sent <= 0 or not (long or urgent)) then
    return
  end
  adapt.fallSent, adapt.fallRefused = adapt.fallSent + sent, adapt.fallRefused + adapt.roundRefused
  adapt.noiseRounds = max(adapt.noiseRounds - 1, 0)
  if adapt.noiseRounds == 0 or tooMany then
    adapt.noise = 0
  end
  if adapt.roundWait > 0 then
    stepBack()
  elseif tooMany or urgent then
    slowDown(sent)
  else
    speedUp()
  end
  if adapt then
    adapt.rounds = adapt.rounds + 1
    keepLonger(0)
    startRound()
  end
end

-- learntRoom is for a take whose first call has this cost, by a caller who may be grace late.
-- It gives the tokens that the learnt rate has free.
local function learntRoom(cost, grace)
  if adapt then -- tokens may have come back unspent
    adapt.cycleFrom, adapt.roundFrom = min(adapt.cycleFrom, spent), min(adapt.roundFrom, spent)
  end
  if not isLearnt() then
    return math.huge
  end
  if now > adapt.creditAt then
    local elapsed, callTime = now - adapt.creditAt, adapt.unit / adapt.rate
    adapt.roundBusy = adapt.roundBusy + min(elapsed, 5 * callTime + 100e3 + max(0, -adapt.credit) / adapt.rate)
    -- A little credit may gather, so that a caller who comes late loses nothing.
    adapt.credit, adapt.creditAt = min(adapt.credit + elapsed * adapt.rate, adapt.rate * min(2 * grace, MOST_CREDIT)), now
  end
  -- By the end of a costly wait, the calls that were out with the refused one have been answered too.
  local runIsOver = adapt.roundWait > 0 and now >= adapt.runPausedUntil or adapt.roundWait == 0 and spent - adapt.runTo >= 3 * adapt.unit
  if runIsOver then
    endRoundIfDue()
  end
  if not adapt then
    return math.huge
  end
  return adapt.credit > -1e-6 and math.floor(max(adapt.credit, 0)) + cost or 0
end

-- paceCall takes note of an admitted call, before its tokens are spent. An API may count calls where the limit
-- counts tokens, and then light calls must not come closer together than heavy ones. So each is charged the usual
-- cost, which in time adds up to the same. An API that does count tokens shows it by refusing the heavy calls.
local function paceCall(cost)
  if isLearnt() then
    adapt.unitCalls = min(adapt.unitCalls + 1, UNIT_CALLS)
    adapt.unit = adapt.unit + (cost - adapt.unit) / adapt.unitCalls
    if adapt.heavyRefusals <= 0 then
      adapt.credit = adapt.credit + cost - adapt.unit
    end
  end
end

local function learntOpensAt()
  return isLearnt() and adapt.creditAt + math.ceil(max(0, -adapt.credit) / adapt.rate) or now
end

