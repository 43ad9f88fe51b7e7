-- Functions that give urgent calls the next room, in the order in which they began to wait. take.lua uses them.
--
-- The field urgent lists the first waiting call of each urgent party:
-- "<party> <since> <cost> <savesUp> <returnsAt> <leavesAt> ..."
--   since      when it began to wait
--   savesUp    1 if lighter calls must let room gather for it
--   returnsAt  when it was told to come back
--   leavesAt   when it no longer counts as waiting

-- Room that fits an urgent call is held this long. Its caller may be gone, or have no worker slot free.
local URGENT_GRACE = 250e3

local urgentRivals = {}

-- loadUrgent leaves out the caller's own calls, which another party had if their lane has changed gates.
local function loadUrgent(ownParty, waitingSince)
  local isOwn = {}
  for _, since in ipairs(waitingSince) do
    isOwn[since] = true
  end
  for text, since, cost, savesUp, returnsAt, leavesAt in string.gmatch(stored.urgent or '', '(%S+) (%S+) (%S+) (%d) (%S+) (%S+)') do
    local party = readParty(text)
    if not isSameParty(party, ownParty) and not isOwn[tonumber(since)] and tonumber(leavesAt) > now then
      urgentRivals[#urgentRivals + 1] = {party = party, since = tonumber(since), cost = tonumber(cost), savesUp = savesUp == '1',
        returnsAt = tonumber(returnsAt), leavesAt = tonumber(leavesAt)}
    end
  end
end

-- urgentAhead gives an urgent call that must go before one which has waited since a time, if there is one.
-- A call that lacks only a slot holds no tokens back, since the slots' holders may need those to finish.
local function urgentAhead(since, tokensFree, slotIsFree)
  for _, rival in ipairs(urgentRivals) do
    if rival.since < since and rival.cost <= tokensFree and slotIsFree then
      if rival.returnsAt > now then
        -- Room has opened early. A waiter that misses the announcement asks again within a second.
        rival.returnsAt, rival.leavesAt = now, min(rival.leavesAt, now + 1e6 + URGENT_GRACE)
        announce()
      end
      return rival
    elseif rival.since < since and rival.cost > tokensFree and rival.savesUp then
      return rival
    end
  end
end

-- saveUrgent writes the rivals back, with the caller's own entry if one is given.
local function saveUrgent(own)
  local MAX_URGENT_PARTIES = 64
  if own then
    urgentRivals[#urgentRivals + 1] = own
    table.sort(urgentRivals, function(a, b) return a.since < b.since end)
    urgentRivals[MAX_URGENT_PARTIES + 1] = nil
  end
  local entries, lastLeavesAt = {}, 0
  for i, entry in ipairs(urgentRivals) do
    entries[i] = format('%s %d %d %d %d %d',
      partyText(entry.party), entry.since, entry.cost, entry.savesUp and 1 or 0, entry.returnsAt, entry.leavesAt)
    lastLeavesAt = max(lastLeavesAt, entry.leavesAt)
  end
  if #entries > 0 or stored.urgent then
    put('urgent', #entries > 0 and table.concat(entries, ' '), lastLeavesAt)
  end
end

-- countUrgentSlots gives how many of the concurrency slots are held by urgent calls.
local function countUrgentSlots()
  local count = 0
  for _, holder in ipairs(redis.call('ZRANGE', KEYS[2], '0', '-1')) do
    count = count + (sub(holder, 1, 1) == '!' and 1 or 0)
  end
  return count
end

