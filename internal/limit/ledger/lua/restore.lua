-- Raises each window to what a caller saw before Redis lost it. Each window's stepArg
-- is that count, and the stamp is the ledger's lastStamp as the caller saw it.
--
-- Reply: how many windows were raised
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
  save()
end
return raised
