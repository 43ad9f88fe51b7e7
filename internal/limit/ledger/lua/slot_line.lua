-- Functions that have ordinary parties take turns at the concurrency slots. take.lua uses them.
-- Without turns, a freed slot would always go to the party that is quickest to ask.
--
-- The field slotLine lists those that wait for a slot, in order: "<party> <grace> <leavesAt> ..."
--   grace     how long a free slot is held for it
--   leavesAt  when it no longer counts as waiting
local slotLine = {}
do -- a script can have only 200 locals at once
  local line = {}
  -- How many of those are ahead of the caller.
  local ahead = 0

  function slotLine.load(party)
    local place
    for name, grace, leavesAt in string.gmatch(stored.slotLine, '(%S+) (%d+) (%d+)') do
      if tonumber(leavesAt) > now and name == party.name then
        place = #line
      elseif tonumber(leavesAt) > now then
        line[#line + 1] = {name = name, grace = tonumber(grace), leavesAt = tonumber(leavesAt)}
      end
    end
    ahead = place or #line
  end

  function slotLine.hasOthers()
    return #line > 0
  end

  -- take tells whether one of the free slots is the caller's. If so, its next call goes to the end of the line.
  function slotLine.take(freeSlots)
    if freeSlots <= ahead then
      return false
    end
    ahead = #line
    return true
  end

  -- hold keeps the free slots for the first parties in line, and gives when one of those may have lost its turn.
  function slotLine.hold(freeSlots)
    local heldUntil = math.huge
    for i = 1, freeSlots do
      local entry = line[i]
      entry.leavesAt = min(entry.leavesAt, now + entry.grace)
      heldUntil = min(heldUntil, entry.leavesAt)
    end
    return heldUntil
  end

  -- save writes the line back, with the caller's own entry if one is given.
  function slotLine.save(own)
    if own and #line < MAX_PARTIES then
      table.insert(line, ahead + 1, own)
    end
    local entries = {}
    for i, entry in ipairs(line) do
      entries[i] = format('%s %d %d', entry.name, entry.grace, entry.leavesAt)
    end
    if #entries > 0 or stored.slotLine then
      put('slotLine', #entries > 0 and table.concat(entries, ' '), own and own.leavesAt or now)
    end
  end
end

