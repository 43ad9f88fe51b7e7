-- Picks the tasks that a worker should decide on next: pending ones, and the first of
-- the lanes whose gates are due. No task moves. A claim only tells other workers to pick
-- different tasks for a moment, so a worker that dies with one has lost nothing.
--
-- args.now
-- args.horizon      gates that are due by this time count as due
-- args.claimEnd     when the claims lapse. It also tells this call from others
-- args.slots        how many tasks the worker can start. With 0 this only wakes gates and looks
-- args.mostPending  how many pending tasks to claim. It may exceed slots, since parking takes none
-- args.serial       counts the worker's claims, so that pending tasks, lanes and rechecks can take turns
-- args.sweep        to pick some sleeping gates for a recheck, if no worker has lately
-- args.wake         gates where room may have opened early
-- args.skip         gates to leave alone
-- args.knownOpen    a gate that the worker has just found open in another queue
-- args.knownTypes   type gates and slot gates to treat as due
-- args.withNewest   to give the message of each lane's last task, whose tiers the others follow
-- args.peek         a gate whose next tasks to give, and claim nothing
--
-- Reply: the fields of Claim in ../claim.go
local horizon, claimEnd = args.horizon, args.claimEnd
local slots, mostPending, serial = tonumber(args.slots), tonumber(args.mostPending), tonumber(args.serial)

local SWEEP_INTERVAL = 3e6

-- These bound the work and the reply of one call.
local staleBudget, bytesLeft = 100, 1024 * 1024

local claimedCount = redis.call('ZCARD', claimed)
if claimedCount > 0 then
  claimedCount = claimedCount - redis.call('ZREMRANGEBYSCORE', claimed, '-inf', now)
end
local newClaims, claimedHere = {}, {}

-- If this call was sent before and its reply was lost, undo what it claimed then.
local claimedBefore = claimedCount > 0 and redis.call('ZREMRANGEBYSCORE', claimed, claimEnd, claimEnd) or 0
if claimedBefore > 0 then
  claimedCount = claimedCount - claimedBefore
  for _, gate in ipairs(redis.call('ZRANGEBYSCORE', due, claimEnd, claimEnd)) do
    setDue('CH', now, gate)
  end
end

-- claimOn gives when another round's claim on a task lapses, if there is one.
local function claimOn(id)
  local ends = claimedCount > 0 and not args.peek and redis.call('ZSCORE', claimed, id)
  return claimedHere[id] or ends and isInForce(ends) and ends
end

local function claim(id, message)
  claimedHere[id], bytesLeft = claimEnd, bytesLeft - #message
  newClaims[#newClaims + 1] = claimEnd
  newClaims[#newClaims + 1] = id
end

-- 1. Wake gates.

local function wake(gate)
  if tonumber(redis.call('ZSCORE', due, gate) or 0) > tonumber(now) and not widthOf(gate).kept then
    setDue('CH', now, gate)
  end
end

for gate in eachGate(args.wake) do
  wake(gate)
  wake(urgentGateOf(gate))
  for _, sideGate in ipairs(redis.call('SRANDMEMBER', base .. 'side:' .. gate, '20')) do
    if sideGate ~= urgentGateOf(gate) then
      redis.call('ZADD', rechecks, 'NX', now, sideGate)
    end
  end
end

-- Nothing announces that the task a gate waits for was deleted or edited, so a few gates are tried now and then.
if args.sweep and redis.call('SET', base .. 'sweep', '1', 'NX', 'PX', SWEEP_INTERVAL / 1000) then
  for _, gate in ipairs(redis.call('ZRANDMEMBER', due, '10')) do
    if tonumber(redis.call('ZSCORE', due, gate)) > now + SWEEP_INTERVAL then
      redis.call('ZADD', rechecks, 'NX', now, gate)
    end
  end
end

if args.wake and slots == 0 then
  ring() -- this worker may have no slot for the gates that it has woken
end

if paused or slots == 0 then
  return {'view', view(claimedCount)}
end

-- 2. Define how the tasks of one gate are claimed.

-- claimFromLane claims up to most of a lane's first tasks, and drops those that left it from
-- outside. At an open gate it passes over other claims; elsewhere it stops at one. It gives
-- the tasks, whether the lane has more, and the end of any claim that it met.
local function claimFromLane(lane, most, isOpen)
  local list, otherClaimEnd = {}, nil
  local lastRank = most + (isOpen and claimedCount or 0)
  local ids = redis.call('ZRANGE', base .. 'lane:' .. lane, '0', string.format('%d', lastRank))
  for _, id in ipairs(ids) do
    if #list == most or bytesLeft <= 0 or staleBudget <= 0 then
      return list, true, otherClaimEnd
    end
    local ends = claimOn(id)
    if ends and not isOpen then
      return list, true, ends
    elseif ends then
      otherClaimEnd = ends
    else
      local record, state, message, mark = readTask(id)
      if state == 'scheduled' and laneOf(mark) == lane then
        list[#list + 1] = record
        claim(id, message)
      else
        leaveLane(id, lane)
        batchLost(id)
        staleBudget = staleBudget - 1
      end
    end
  end
  return list, #ids > lastRank, otherClaimEnd
end

-- weightsAt gives a function from a lane to its weight at a gate, and how much more than 1 each they have in all.
local function weightsAt(gate)
  local weights = base .. 'weights:' .. gate
  local extra = redis.call('HGET', weights, 'extra')
  return function(lane) return tonumber(extra and redis.call('HGET', weights, lane) or 1) end, tonumber(extra or 0)
end

local function newestMessage(lane)
  local id = args.withNewest and redis.call('ZRANGE', base .. 'lane:' .. lane, '-1', '-1')[1]
  local message = id and redis.call('HGET', tasks .. id, 'msg') or false
  bytesLeft = bytesLeft - (message and #message or 0)
  return message
end

-- firstLanes gives {lane, turn, lane, turn...} for up to count lanes. Newcomers first get a
-- turn just behind the lane that is next, so being idle earns a lane nothing.
local function firstLanes(gate, count, weightOf)
  local gateKey, lastRank = base .. 'gate:' .. gate, string.format('%d', count - 1)
  local lanes = redis.call('ZRANGE', gateKey, '0', lastRank, 'WITHSCORES')
  if #lanes <= 2 or isUrgent(gate) then
    return lanes
  end
  local newcomers = redis.call('ZRANGEBYSCORE', gateKey, string.format('%d', NEWCOMER), '+inf', 'LIMIT', '0', '50')
  local oneToken = 1 / math.max(weightOf(lanes[1]), 1)
  local turn = tonumber(lanes[2]) < NEWCOMER and lanes[2] + oneToken or 0
  for i, lane in ipairs(newcomers) do
    redis.call('ZADD', gateKey, string.format('%.6f', turn + oneToken * i / 1000), lane) -- the fraction keeps their order
  end
  return #newcomers == 0 and lanes or redis.call('ZRANGE', gateKey, '0', lastRank, 'WITHSCORES')
end

local function claimsIn(lane)
  local laneKey, count = base .. 'lane:' .. lane, 0
  local firstId = first(laneKey)
  if firstId and claimOn(firstId) then
    for _, id in ipairs(redis.call('ZRANGE', laneKey, '0', string.format('%d', claimedCount - 1))) do
      count = count + (claimOn(id) and 1 or 0)
    end
  end
  return count
end

-- withClaimsCounted reorders what firstLanes gave as if the tasks that other rounds have claimed had started, and keeps
-- at least needed lanes. A turn rises only at the commit, so rounds side by side would otherwise serve the same lanes.
local function withClaimsCounted(lanes, needed, weightOf)
  local entries = {}
  for i = 1, #lanes, 2 do
    if needed == 0 then
      break
    end
    local count = claimsIn(lanes[i])
    entries[#entries + 1] = {lane = lanes[i], turn = lanes[i + 1] + count / weightOf(lanes[i]), rank = i}
    needed = needed - (count == 0 and 1 or 0)
  end
  table.sort(entries, function(a, b) return a.turn < b.turn or a.turn == b.turn and a.rank < b.rank end)
  local reordered = {}
  for i, entry in ipairs(entries) do
    reordered[2 * i - 1] = entry.lane
    reordered[2 * i] = string.format('%.6f', entry.turn)
  end
  return reordered
end

local claimedGates = {}

-- claimFromGate gives how many slots it used, up to most.
--
-- One worker at a time decides on a gate that is short of room, which keeps the order exact
-- and the others from racing for each token. Any number may work on an open gate.
local function claimFromGate(gate, most)
  local width = widthOf(gate)
  local isOpen = width.open or gate == args.knownOpen
  local quota = (isOpen or args.peek) and most or math.min(most, width.tasks)
  local weightOf, extraWeight = weightsAt(gate)
  local lanes = firstLanes(gate, quota + 1 + (isOpen and math.min(claimedCount, 200) or 0), weightOf)
  if isOpen and extraWeight ~= 0 and claimedCount > 0 and not isUrgent(gate) then
    lanes = withClaimsCounted(lanes, quota + 1, weightOf)
  end
  local laneCount = #lanes / 2
  local lastTurn = tonumber(lanes[2 * math.min(laneCount, quota + 1)] or 0)
  local list, count, nextTurn, otherClaimEnd = {}, 0, false, nil
  local allWeights, anyWasEmpty = 0, false
  for i = 1, math.min(laneCount, quota) do
    allWeights = allWeights + weightOf(lanes[2 * i - 1])
  end
  for i = 1, laneCount do
    local lane, turn = lanes[2 * i - 1], lanes[2 * i]
    if #list == quota then
      nextTurn = turn
      break
    end
    -- Only the worker knows what tasks cost. Give each lane a part by its weight, and more
    -- to one that is so far behind the others that it may be owed several starts.
    local weight = weightOf(lane)
    local part = math.min(math.ceil(quota * weight / allWeights), quota)
    local owed, spare = math.floor((lastTurn - turn) * weight), math.min(quota, 2 * quota - count) -- claim up to twice the quota
    local wanted = math.max(part, math.min(owed, spare))
    local found, hasMore, ends = claimFromLane(lane, wanted, isOpen)
    otherClaimEnd = ends or otherClaimEnd
    if #found > 0 then
      local newest = (hasMore or #found > 1) and newestMessage(lane)
      list[#list + 1] = {'lane', lane, 'turn', turn, 'tasks', found, 'hasMore', hasMore, 'newest', newest}
      count = count + #found
    elseif hasMore and not isOpen then
      nextTurn = turn
      break
    elseif not hasMore and not ends then
      leaveGate(gate, lane)
      redis.call('HDEL', base .. 'moves', lane)
      staleBudget, anyWasEmpty = staleBudget - 1, true
    end
  end

  if laneCount == 0 then
    leaveGate(gate, '')
  elseif count == 0 and otherClaimEnd then
    setDue('XX', otherClaimEnd, gate) -- that round's commit says when it is due
  elseif count == 0 and anyWasEmpty and staleBudget > 0 then
    return claimFromGate(gate, most) -- hundreds of empty lanes may stand before the next that has a task
  elseif count == 0 then
    setDue('XX', now, gate) -- a budget ran out; the next call goes on
  else
    if not args.peek then
      setDue('CH', isOpen and now or claimEnd, gate)
    end
    local weight = string.format('%.3f', extraWeight + (laneCount > quota and redis.call('ZCARD', base .. 'gate:' .. gate) or laneCount))
    claimedGates[#claimedGates + 1] = {
      'gate', gate, 'quota', math.min(quota, count), 'open', isOpen, 'nextTurn', nextTurn, 'lanes', list, 'weight', weight,
    }
  end
  return math.min(quota, count)
end

if args.peek then
  claimFromGate(args.peek, slots)
  return {'gates', claimedGates}
end

local skipped, skipCount, visited = {}, 0, {}
for gate in eachGate(args.skip) do
  skipped[gate], skipCount = true, skipCount + 1
end

-- claimFromGates shares slots among gates, and gives how many it used.
local function claimFromGates(gates, most)
  local used = 0
  for i, gate in ipairs(gates) do
    if used < most and not skipped[gate] and not visited[gate] then
      visited[gate] = true
      used = used + claimFromGate(gate, math.ceil((most - used) / (#gates - i + 1)))
    end
  end
  return used
end

-- Type gates are not rechecked. A worker that knows the type needs no recheck, and any other would undo its work.
local function claimRechecks(most)
  local gates = {}
  for _, gate in ipairs(most > 0 and redis.call('ZRANGE', rechecks, '0', string.format('%d', most - 1)) or {}) do
    redis.call('ZREM', rechecks, gate)
    if not decodeGate(gate).isTypeGate then
      gates[#gates + 1] = gate
      if skipped[gate] then -- it must still be tried, once the worker no longer skips it
        setDue('XX', now, gate)
      end
    end
  end
  return claimFromGates(gates, most)
end

-- 3. Share the slots. Urgent gates come first. Pending tasks and due gates then get half each, and either
-- may use what the other leaves. Rechecks get the rest, and now and then one slot first so that they cannot starve.

local pendingIds = {}
if mostPending > 0 then
  local oldest = redis.call('LRANGE', pending, string.format('%d', -(mostPending + claimedCount)), '-1')
  for i = #oldest, 1, -1 do
    if #pendingIds < mostPending and not claimOn(oldest[i]) then
      pendingIds[#pendingIds + 1] = oldest[i]
    end
  end
end

local hasGates = redis.call('EXISTS', due) == 1
local left = slots
if hasGates then
  local urgentGates = redis.call('ZRANGEBYSCORE', urgentDue, '-inf', horizon, 'LIMIT', '0', string.format('%d', left + skipCount))
  left = left - claimFromGates(urgentGates, left)
  left = left - (left > 0 and serial % 5 == 0 and claimRechecks(1) or 0)
  local forGates = left - math.min(#pendingIds, math.floor((left + serial % 2) / 2))
  local dueGates = redis.call('ZRANGEBYSCORE', due, '-inf', horizon, 'LIMIT', '0', string.format('%d', forGates + skipCount))
  for gate in eachGate(args.knownTypes) do
    table.insert(dueGates, serial % 4 < 2 and 1 or #dueGates + 1, gate) -- first or last by turns, so that neither kind starves
  end
  left = left - claimFromGates(dueGates, forGates)
end

local pendingTasks = {}
for _, id in ipairs(pendingIds) do
  if bytesLeft <= 0 and #pendingTasks > 0 then
    break
  end
  local record, _, message = readTask(id)
  if message then
    pendingTasks[#pendingTasks + 1] = record
    claim(id, message)
  else
    redis.call('LREM', pending, '-1', id)
  end
end
local pendingQuota = math.min(#pendingTasks, left)

if hasGates then
  claimRechecks(left - pendingQuota)
end

if #newClaims > 0 then
  claimedCount = claimedCount + redis.call('ZADD', claimed, unpack(newClaims))
  redis.call('PEXPIRE', claimed, LONGEST_CLAIM / 1000)
end
return {'view', view(claimedCount, not hasGates), 'pendingQuota', pendingQuota, 'pending', pendingTasks, 'gates', claimedGates}
