-- Functions that tell whether a denial, such as a 401, is about one task or about its whole key.
--
-- A task is known by the stamp of its first denied call. That denial is explained once a call that was
-- admitted no earlier has succeeded. While two tasks' denials are unexplained, the key itself is in doubt.
--
-- The record `denials` outlives the breaker, and has these numbers:
--   latest, previous    the first denials of the two tasks that were denied last
--   task, repeats       a digest of the later of those tasks, and how often it has been denied again
--   passed              the stamp of the latest call that is known to have succeeded
--   keepUntil
local DENIALS_KEPT = 3600e6 -- as in api_state.go
local denials = loadRecord('denials')

-- notePassed tells whether the call came after the denials that the breaker is counting, or is open for.
local function notePassed(callStamp)
  denials.passed = max(denials.passed, callStamp)
  putRecord('denials', denials)
  return callStamp >= (isOpen() and denials.previous or denials.latest)
end

-- noteDenial tells whether the task's denial is explained, and whether it is sure to be the task's own.
local function noteDenial(task, first)
  -- A task that nobody follows is tried for a few seconds, in which any other task of its key gets a turn.
  local REPEATS_ALONE, SHORTEST_DOUBT = 3, 500e3
  denials = denials or newRecord()
  if task == denials.task then
    denials.repeats = denials.repeats + 1
  elseif first >= denials.latest then
    denials.previous, denials.latest, denials.task, denials.repeats = denials.latest, first, task, 0
  else
    denials.previous = max(denials.previous, first)
  end
  denials.keepUntil = now + DENIALS_KEPT
  putRecord('denials', denials)
  local explained = first <= denials.passed
  local settled = explained or denials.repeats >= REPEATS_ALONE
  return explained, settled and denials.previous <= denials.passed and now >= first + SHORTEST_DOUBT
end
