-- Functions that decide who gets the room when several want it. take.lua uses them.
--
-- A party is a group of callers that keeps its own order: the workers of a set of
-- queues, or one process's waiters. Parties that wait get tokens in proportion to the weights
-- of their calls. A party that has had more than its share must leave the difference free for its rival.
--
-- That holds among parties of one rank. A party leaves no room for a lower rank, and leaves a higher one
-- all that it waits for. Urgent parties take no turns; see urgent.lua.
--
-- The field turns lists them: "<party> <served> <refusedCost> <returnsAt> <leavesAt> <weight> ..."
--   served       tokens that it has had, each divided by its weight. Only the differences between parties matter
--   refusedCost  the most room that may be held for it while it is away
--   returnsAt    when it was told to come back, or 0 for a party of started work whose last call was admitted
--   leavesAt     when it no longer counts as waiting
--   weight       of its last calls
local MAX_PARTIES = 16

-- The ranks, with the numbers of party.go.
local ORDINARY, STARTED, URGENT = 0, 1, 2

-- A party is stored as its name after a mark for its rank. All the callers who do not wait are one party, "-".
local function partyText(party)
  local text = (party.rank == STARTED and '^' or party.rank == URGENT and '!' or '') .. party.name
  return text == '' and '-' or text
end

local function readParty(text)
  local mark, name = match(text, '^([%^!]?)(.*)')
  return {name = text == '-' and '' or name, rank = mark == '^' and STARTED or mark == '!' and URGENT or ORDINARY}
end

local function isSameParty(a, b)
  return a.name == b.name and a.rank == b.rank
end

-- The caller's rank in the turns, and whether this script admitted one of its calls.
local ownRank, wasGranted = ORDINARY, false

-- loadTurns gives the caller's own entry and those of its rivals.
local function loadTurns(party)
  ownRank = party.rank == STARTED and STARTED or ORDINARY
  local own, rivals, leastServed = nil, {}, nil
  for text, served, refusedCost, returnsAt, leavesAt, weight in string.gmatch(stored.turns or '', '(%S+) (%S+) (%S+) (%S+) (%S+) (%S+)') do
    local entry = {party = readParty(text), served = tonumber(served), refusedCost = tonumber(refusedCost),
      returnsAt = tonumber(returnsAt), leavesAt = tonumber(leavesAt), weight = tonumber(weight)}
    if entry.leavesAt > now and isSameParty(entry.party, party) then
      own = entry
    elseif entry.leavesAt > now then
      rivals[#rivals + 1] = entry
      if entry.party.rank == ownRank then
        leastServed = min(leastServed or entry.served, entry.served)
      end
    end
  end
  -- A newcomer starts level with the party whose turn it is, so being idle earns nothing.
  return own or {party = party, served = leastServed or 0}, rivals
end

-- heldForRivals gives the tokens that a party which has had `served` must leave free,
-- and the first time at which a rival that they are held for is expected.
local function heldForRivals(rivals, served)
  local ABOUT_TO_RETURN = 100e3
  local held, expectedAt = 0, math.huge
  for _, rival in ipairs(rivals) do
    local lead = math.floor((served - rival.served) * rival.weight + 0.5)
    if rival.party.rank < ownRank then
      lead = 0
    elseif rival.party.rank > ownRank then
      -- More of its calls may have joined its line since it was refused, so when it is due it has the first pick.
      lead = rival.returnsAt > 0 and rival.returnsAt <= now and math.huge or rival.refusedCost
    elseif rival.party.rank == STARTED or rival.returnsAt > now + ABOUT_TO_RETURN then
      lead = min(lead, rival.refusedCost)
    end
    if lead > 0 then
      held, expectedAt = held + lead, min(expectedAt, rival.returnsAt, rival.leavesAt)
    end
  end
  return held, expectedAt
end

-- saveTurns writes the rivals back, with the caller's own entry if one is given.
-- For started work, room is held for so many waiting calls of this cost.
local function saveTurns(rivals, own, cost, waiting)
  if own and ownRank == STARTED then
    own.refusedCost = cost * (wasGranted and waiting - 1 or waiting)
    own.returnsAt = wasGranted and 0 or own.returnsAt
    -- No room is held for calls that will have given up before it opens.
    own = own.refusedCost > 0 and own.returnsAt <= own.leavesAt and own
  end
  if own and #rivals < MAX_PARTIES then
    rivals[#rivals + 1] = own
  end
  local entries, lastLeavesAt = {}, 0
  for i, entry in ipairs(rivals) do
    entries[i] = format('%s %.6f %d %d %d %.3f',
      partyText(entry.party), entry.served, entry.refusedCost, entry.returnsAt, entry.leavesAt, entry.weight)
    lastLeavesAt = max(lastLeavesAt, entry.leavesAt)
  end
  if #entries > 0 or stored.turns then
    put('turns', #entries > 0 and table.concat(entries, ' '), lastLeavesAt)
  end
end

-- Within one party, light callers could take each token as it opens, for ever. So a
-- heavy caller who comes back when told, and is refused again, has room held for it.
--
-- The field want describes that caller: "<cost> <returnsAt> <heldUntil, or 0> <rank>"
local heavy
if stored.want then
  local n = numbersIn(stored.want)
  heavy = now <= n[2] + 1e6 and {cost = n[1], returnsAt = n[2], heldUntil = n[3], rank = n[4]} or nil
end

local function heldForHeavy(cost)
  return heavy and cost < heavy.cost and now < heavy.heldUntil and heavy.rank >= ownRank and heavy.cost or 0
end

local function noteRefused(cost, comeBack)
  if heavy and cost >= heavy.cost and now >= heavy.returnsAt then
    heavy = {cost = heavy.cost, returnsAt = comeBack, heldUntil = comeBack + 250e3, rank = ownRank}
  elseif cost > 1 and (not heavy or cost > heavy.cost and heavy.heldUntil < now) then
    heavy = {cost = cost, returnsAt = comeBack, heldUntil = 0, rank = ownRank}
  end
end

local function noteGranted(cost)
  wasGranted = true
  if heavy and cost >= heavy.cost then
    heavy = nil
  end
end

local function saveHeavy()
  if heavy or stored.want then
    put('want', heavy and format('%d %d %d %d', heavy.cost, heavy.returnsAt, heavy.heldUntil, heavy.rank), now)
  end
end

