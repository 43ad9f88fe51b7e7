-- Functions that take back what a key has learnt from refusals which turn out to be its tasks' own.
local MOST_DOUBTS, WORTH_OF_AN_EXCUSE, EXCUSED_NOISE = 20, 1.5, 0.1

-- noteDoubt is for a task's first refusal, which may yet turn out to be its own.
local function noteDoubt()
  adapt.doubts = min(adapt.doubts + 1, MOST_DOUBTS)
end

-- excuseRefusal is for a refusal that is the task's own; isNew if its earlier ones were held against the key.
-- Once most refusals have gone that way, the rate was never at fault, and more of them are put up with for a while.
local function excuseRefusal(cost, isNew)
  adapt.cycleRefused, adapt.roundRepeats = adapt.cycleRefused + cost, adapt.roundRepeats + cost
  adapt.doubts = max(adapt.doubts - (isNew and WORTH_OF_AN_EXCUSE or 0), 0)
  if not isNew or adapt.doubts > 0 then
    return
  elseif isLearnt() then
    adapt.rate, adapt.cleanRounds, adapt.heldRate, adapt.fallRounds = adapt.topRate, 0, 0, 0
    adapt.noise, adapt.noiseRounds = EXCUSED_NOISE, ROUNDS_AT_TOP
    startRound()
  else
    adapt = nil
  end
end
