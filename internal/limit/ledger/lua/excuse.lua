-- Functions that tell a refusal which is its task's own from one that is about the key.
--
-- A task's first refusal raises a doubt, and the key pays for it. If the task is then refused again while others
-- pass, the key is excused. Once it is excused of most, what it has learnt is dropped, and the next refusals that
-- name no wait are presumed to be their tasks' own. The record `adapt` keeps doubts, and excused.
local MOST_DOUBTS, DOUBTS_THAT_END_AN_EXCUSE, WORTH_OF_AN_EXCUSE = 20, 12, 1.5

local function noteDoubt(namesWait)
  if event == LEARNING and namesWait then -- earlier tasks may have gone to the back before they could be excused
    adapt.doubts, adapt.excused = 0, 0
  end
  adapt.doubts = min(adapt.doubts + 1, MOST_DOUBTS)
  if adapt.doubts >= DOUBTS_THAT_END_AN_EXCUSE then
    adapt.excused = 0
  end
end

-- isTasksOwn is for a refusal that follows a call which passed. refusals is how many the task had before.
-- A retry may meet a full window again, so it takes one more to blame the task.
local function isTasksOwn(refusals, namesWait)
  return refusals > 1 or not namesWait and adapt and adapt.excused == 1
end

-- discount is for a refused call that says nothing of the rate. It counts neither as accepted nor as too many.
local function discount(cost)
  adapt.cycleRefused, adapt.roundRepeats = adapt.cycleRefused + cost, adapt.roundRepeats + cost
end

-- excuse is for a refusal that is its task's own. isProof means that it is the first to confirm the task's first one.
local function excuse(cost, isProof)
  discount(cost)
  adapt.doubts = max(adapt.doubts - (isProof and WORTH_OF_AN_EXCUSE or 0), 0)
  if isProof and adapt.doubts == 0 then
    event, adapt = isLearnt() and FORGOTTEN or 0, newRecord()
    adapt.excused = 1
    startCycle()
  end
  adapt.keepUntil = max(adapt.keepUntil, now + 30e6)
end
