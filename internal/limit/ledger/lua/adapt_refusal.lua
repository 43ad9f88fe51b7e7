-- Functions that tell adapt.lua's record of a refused call. pause.lua uses them.
local REFUSALS_WEIGHED, LONGEST_PAUSE = 3, 300e6

local function weighRefusal(cost)
  local vote = cost > adapt.unit and 1 or cost < adapt.unit and -1 or 0
  adapt.heavyRefusals = max(-REFUSALS_WEIGHED, min(adapt.heavyRefusals + vote, REFUSALS_WEIGHED))
end

local function beginToLearn(position, cost, declaredRate)
  -- Any of these may be far too low, as after an idle spell. One that is too high is soon corrected.
  local w = shortestWindow()
  local windowRate = w and not w.drains and used(w) / w.period or 0
  adapt.rate = max(cycleRate(position), JUST_UNDER * windowRate, declaredRate / 2)
  adapt.credit, adapt.creditAt, adapt.unit, adapt.roundSpan = 0, now, cost, SHORTEST_ROUND
  allowForWindow(pause and pause.ends - adapt.cycleAt or 0)
  -- Under an hourly quota and an API that counts by the second, a key may rightly go faster than the quota's even pace.
  adapt.topRate = max(declaredRate, min(declaredRate * (w and w.period or 0) / adapt.roundSpan, 16 * adapt.rate), adapt.rate)
  adapt.cycleAt = pause and min(pause.ends, now) or now
  startRound()
  adapt.runAt, adapt.runPausedUntil, adapt.runFrom, adapt.runTo, event = now, now, position - cost, position, LEARNING
end

-- adaptToRefusal takes note of a refused call. wait is what the API asked for, or 0. isRepeat means that the
-- same task was refused before, and may be at fault itself. It gives the pause that a key with a learnt
-- rate needs, which may be 0, or nil if the usual pause applies.
local function adaptToRefusal(position, cost, wait, isRepeat, declaredRate)
  local w = shortestWindow()
  local period = w and w.period or 0
  if not isLearnt() then
    local isPaused = pause and pause.ends > now
    if adapt and not isPaused and position - cost - adapt.cycleFrom - adapt.cycleRefused > 0 and not isRepeat then
      beginToLearn(position, cost, declaredRate)
    else
      if not adapt then
        adapt = newRecord()
        startCycle()
      elseif position > adapt.cycleFrom then
        adapt.cycleRefused = adapt.cycleRefused + cost
      end
      adapt.keepUntil = now + wait + max(30e6, min(2 * period, MEMORY)) + 2 * (now - adapt.cycleAt)
      return isRepeat and wait == 0 and 0 or nil
    end
  end

  -- A light call may slip into a window that is full for usual ones, so less than a usual cost does not count.
  local acceptedSince = position - cost - adapt.runFrom - adapt.runRefused >= 0.99 * min(adapt.unit, cost)
  local idleSince = now > adapt.runPausedUntil + max(LONG_PAUSE, 5 * adapt.unit / adapt.rate)
  if acceptedSince or idleSince then -- this refusal begins a new run
    if adapt.roundWait == 0 then
      endRoundIfDue()
    end
    if not adapt then
      return nil
    end
    adapt.runAt, adapt.runFrom, adapt.runRefused, adapt.runTasks, adapt.runPause = now, position - cost, 0, 0, 0
  end
  adapt.runTo, adapt.runRefused = max(adapt.runTo, position), adapt.runRefused + cost
  adapt.cycleRefused = adapt.cycleRefused + cost
  keepLonger(wait)

  local length = adapt.runTasks >= 2 and adapt.runPause or 0
  local isCostly = wait >= max(SHORTEST_ROUND, adapt.roundSpan / 2)
  if isRepeat then -- it is no reason to slow down, but nor was it accepted
    adapt.roundRepeats = adapt.roundRepeats + (position > adapt.roundFrom and cost or 0)
  else
    if adapt.runTasks == 0 then
      weighRefusal(cost)
    end
    if isCostly and adapt.noise == 0 and position > adapt.cycleFrom then
      adapt.roundWait = max(adapt.roundWait, wait)
    end
    -- The rate has already been cut for the calls of a round that had refusals.
    if position > adapt.roundFrom or adapt.cleanRounds > 0 then
      if adapt.roundRuns == 0 then
        adapt.firstRunFrom = position - cost
      end
      adapt.roundRefused, adapt.roundRuns = adapt.roundRefused + cost, adapt.roundRuns + (adapt.runTasks == 0 and 1 or 0)
    end
    length = min((now - adapt.runAt) / 2, LONGEST_PAUSE)
    adapt.runTasks, adapt.runPause = adapt.runTasks + 1, length
  end
  if wait > 0 then
    allowForWindow(wait)
    length = wait
  end
  if not isCostly and now + length > adapt.creditAt then
    adapt.roundPaused = adapt.roundPaused + now + length - max(now, adapt.creditAt)
  end
  adapt.creditAt = max(adapt.creditAt, math.floor(now + length)) -- no credit gathers during a pause
  adapt.runPausedUntil = math.floor(now + length)
  return math.floor(length)
end

