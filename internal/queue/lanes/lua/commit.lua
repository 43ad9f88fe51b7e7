-- Carries out what a worker decided about the tasks that it claimed. A task that is no longer
-- where the worker saw it is left alone, so a stale or repeated call does no harm.
--
-- ARGV[1]  now
-- ARGV[2]  attempt: names this call, and marks the tasks that it starts
-- ARGV[3]  leaseEnd: the end of asynq's lease on those tasks, in Unix seconds
-- ARGV[4]  earliestRunAt: when plain asynq would run a task that is parked and due now, in Unix seconds
-- ARGV[5]  how many task moves follow, twelve arguments each:
--            action      'start', 'park', 'behind' (park only if others wait) or 'leave'
--            id
--            from        the task's lane, or '' if it is pending
--            to          the lane that it belongs in, or '' if it has no limits
--            gate        for 'start', the gate that offered it; for 'park', the gate that refused it
--            dueAt       when to try that gate again
--            amount      for 'start', its tokens at the gate; else the lane's pace in seconds
--            place       its place in the lane
--            pushedBack  when an API first refused it, or 0
--            weight      for 'start', that of its lane at the gate
--            once        for 'start', '1' if the task's call must not be made twice; see ../call.go
--            asks        unless it starts, what it asks of its limits; see ../../asks.go
-- Then how many gate updates follow, three arguments each: gate, dueAt, width
-- Then lane moves to the end, four arguments each: lane, fromGate, toGate, dueAt of toGate
--
-- Reply: {view, {outcome, detail, outcome, detail...}}, a pair for each task move:
--   'started', its message     'parked', the gate where it waits
--   'clear', ''   nobody waits, so 'behind' left the task claimed
--   'left', ''    nothing was done
local attempt, leaseEnd, earliestRunAt = '@' .. ARGV[2], ARGV[3], tonumber(ARGV[4])

-- The lanes that tasks have left: lane -> {count = how many, gate = where they started, tokens = their cost, weight}.
local shortened = {}

-- removePending searches from the old end of the list, where rounds claim. An urgent task is more often near the new end.
local function removePending(id, to)
  local _, urgentSuffix = gatesOf(to)
  local isNew = urgentSuffix ~= '' and not redis.call('LPOS', pending, id, 'RANK', '-1', 'MAXLEN', '1000')
  return redis.call('LREM', pending, isNew and '1' or '-1', id)
end

-- takeOut takes a task out of the pending list or its lane, and tells whether it was there.
local function takeOut(id, from, to, state, mark)
  if from ~= '' then
    if state ~= 'scheduled' or laneOf(mark) ~= from then
      return false
    end
    redis.call('ZREM', asynq .. 'scheduled', id)
    shortened[from] = shortened[from] or {count = 0, tokens = 0}
    shortened[from].count = shortened[from].count + redis.call('ZREM', base .. 'lane:' .. from, id)
  else
    if state ~= 'pending' or removePending(id, to) == 0 then
      return false
    end
    redis.call('HDEL', tasks .. id, 'pending_since')
    if laneOf(mark) then -- it was parked, and something else made it pending
      leaveLane(id, laneOf(mark))
    end
  end
  return not batchDrops(id)
end

local function hasOlder(lane, place)
  local _, firstPlace = first(base .. 'lane:' .. lane)
  return firstPlace and tonumber(firstPlace) <= tonumber(place)
end

local function moveTask(action, id, from, to, gate, dueAt, amount, place, pushedBack, weight, once, asks)
  if action == 'leave' then
    return 'left', ''
  end
  local task = redis.call('HMGET', tasks .. id, 'state', 'sluice', 'msg', 'sluice_hold', 'sluice_call')
  local state, mark, message = task[1], task[2], task[3]
  if state == 'active' and mark == attempt then -- this call was sent before, perhaps so long ago that the lease has run out
    redis.call('ZADD', asynq .. 'lease', leaseEnd, id)
    return 'started', message
  elseif once == '1' and task[5] then -- another attempt has begun the call since the claim
    return 'left', ''
  end

  -- Another round may just have parked an older task in the lane of one that is to start.
  local joinsOthers = action == 'behind' or action == 'start' and from == '' and to ~= '' and laneOf(mark) ~= to and hasOlder(to, place)
  if joinsOthers then
    gate, dueAt = gateWithBacklog(to)
    if not gate then
      return 'clear', ''
    end
    if action == 'start' then -- the tokens that it gives back are room for the older one
      setDue('XX', now, gate)
    end
    action, amount = 'park', action == 'start' and 0 or amount
  end

  if paused and action == 'start' or not takeOut(id, from, to, state, mark) then
    return 'left', ''
  elseif action == 'park' then
    dueAt = dueAt or now
    joinLane(id, to, place, runAt(to, earliestRunAt, now, dueAt, amount), gate, dueAt, now, asks, pushedBack)
    return 'parked', gate
  end

  -- This is what asynq's own dequeue does.
  redis.call('LPUSH', asynq .. 'active', id)
  redis.call('HSET', tasks .. id, 'state', 'active', 'sluice', attempt)
  redis.call('ZADD', asynq .. 'lease', leaseEnd, id)
  if once == '1' then
    redis.call('HSET', tasks .. id, 'sluice_call', attempt)
  end
  if task[4] then
    redis.call('HDEL', tasks .. id, 'sluice_hold')
  end
  if from ~= '' then
    shortened[from].gate, shortened[from].tokens, shortened[from].weight = gate, shortened[from].tokens + amount, weight
  end
  return 'started', message
end

local outcomes, decided, at = {}, {}, 6
for _ = 1, tonumber(ARGV[5]) do
  local outcome, detail = moveTask(unpack(ARGV, at, at + 11))
  outcomes[#outcomes + 1] = outcome
  outcomes[#outcomes + 1] = detail
  if outcome ~= 'clear' then
    decided[#decided + 1] = ARGV[at + 1]
  end
  at = at + 12
end
if #decided > 0 then
  redis.call('ZREM', claimed, unpack(decided))
end

for lane, change in pairs(shortened) do
  countForStatus(lane, string.format('%d', -change.count))
  if change.gate then
    local gateKey = base .. 'gate:' .. change.gate
    redis.call('HDEL', base .. 'moves', lane)
    -- After heavy tasks an empty lane stays beside its rivals, or it could wipe out their cost by rejoining.
    local turns, _, firstPlace = change.tokens / change.weight, first(base .. 'lane:' .. lane)
    if not firstPlace and (turns <= change.count or isUrgent(change.gate) or redis.call('ZCARD', gateKey) == 1) then
      leaveGate(change.gate, lane)
    elseif isUrgent(change.gate) then
      redis.call('ZADD', gateKey, 'XX', firstPlace, lane)
    elseif redis.call('ZSCORE', gateKey, lane) then
      redis.call('ZINCRBY', gateKey, string.format('%.6f', turns), lane)
      setWeight(change.gate, lane, change.weight)
    end
  end
end

local gateCount = tonumber(ARGV[at])
at = at + 1
for _ = 1, gateCount do
  local gate, dueAt, width = ARGV[at], ARGV[at + 1], ARGV[at + 2]
  if redis.call('ZSCORE', due, gate) then
    setDue('CH', dueAt, gate)
    if width == DEFAULT_WIDTH then
      redis.call('HDEL', widths, gate)
    else
      redis.call('HSET', widths, gate, width)
    end
  end
  at = at + 3
end

-- moveLane sends a lane to the gate that refused its first task.
--
-- Two busy gates may never have room at one moment. So from its third move on, a lane goes to
-- the front of the new gate, and the old gate keeps its room for it if that is the shorter of the two waits.
local LONGEST_KEPT, TIME_TO_RETURN = 60e6, 10e3
local function moveLane(lane, fromGate, toGate, dueAt)
  if not redis.call('ZSCORE', base .. 'gate:' .. fromGate, lane) then
    return
  end
  leaveGate(fromGate, lane)
  local wait, turn = dueAt - now, now
  local moves, lastWait = string.match(redis.call('HGET', base .. 'moves', lane) or '0 0', '^(%d+) (%S+)')
  redis.call('HSET', base .. 'moves', lane, string.format('%d %d', moves + 1, wait))
  local neitherIsSideGate = not string.find(fromGate .. toGate, '#', 1, true)
  if tonumber(moves) >= 2 and neitherIsSideGate then
    local _, frontTurn = first(base .. 'gate:' .. toGate)
    turn = frontTurn and tonumber(frontTurn) < NEWCOMER and string.format('%.6f', frontTurn - 1) or '0'
    if wait <= math.min(tonumber(lastWait), LONGEST_KEPT) and redis.call('ZSCORE', due, fromGate) then
      setDue('CH', string.format('%d', dueAt + TIME_TO_RETURN), fromGate)
      redis.call('HSET', widths, fromGate, KEPT)
    end
  end
  local _, firstPlace = first(base .. 'lane:' .. lane)
  standAt(toGate, lane, isUrgent(toGate) and firstPlace or turn, dueAt)
end

for i = at, #ARGV, 4 do
  moveLane(unpack(ARGV, i, i + 3))
end
return {view(), outcomes}
