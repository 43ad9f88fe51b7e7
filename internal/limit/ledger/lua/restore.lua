-- Raises each window to what a caller saw before Redis lost it. Each window's stepArg
-- is that count, and the stamp is the ledger's lastStamp as the caller saw it.
--
-- Reply: raised, how many windows were; and head, as in take.lua, if there is a ledger
local HOLD = 1e6
local raised = 0
for i = 1, declared do
  local w = windows[i]
  local missing = tonumber(w.stepArg)
  if w.drains then
    missing = math.ceil(drained(w, missing, min(w.ends, now), now))
  elseif w.ends <= now then
    missing = 0
  end
  missing = missing - used(w)
  if missing > 0 then
    charge(w, missing, max(w.ends, now + 1))
    raised = raised + 1
  end
end
if raised > 0 then
  lastStamp = max(lastStamp, stamp)
  -- Another process may have seen a later count, so nothing is admitted until it has had time to put that back.
  caps.ramp = {from = now, ends = now + HOLD, left = 0, refill = 0, spentThen = 0}
  save()
elseif stored.m then
  now = updatedAt -- nothing is saved, so the caller must not see a later time than the ledger has
end
return named({raised = raised, head = (raised > 0 or stored.m) and headText()})
