-- Carries out what a worker decided about the tasks that it claimed. A task that is no longer
-- where the worker saw it is left alone, so a stale or repeated call does no harm.
--
-- args.now
-- args.attempt        names this call, and marks the tasks that it starts or ends
-- args.leaseEnd       the end of asynq's lease on the tasks that start, in Unix seconds
-- args.earliestRunAt  see parking.lua
-- args.memoryIsShort  to leave pending tasks unparked; see ../memory.go
-- args.needsMemory    see ../../lua/full.lua
-- args.startsOne      to start only the task whose turn it is, if it is among the moves
-- args.searchEnd      the claimEnd of the search that found the tasks, if one did
-- args.moves          each has an id; from, its lane, if it is parked; expiry and expiresAt, to replace oldExpiry;
--                     mayMerge, with args as for 'join', if it is in a sequence and is to wait on; what keepCallback reads; and an action:
--   'leave'   a pending task keeps its place, if that is given with its lane
--   'park'    with the fields of a parking; see parking.lua
--   'behind'  likewise, but with no gate. It parks the task only if others wait
--   'join'    a parking with no gate, and the other fields of a member; see codec.lua. args then has archivedAt and completion
--   'start'   once, if its call must not be made twice; see ../call.go; and keepsResult. From a lane: the gate that
--             offered it, its tokens there and its lane's weight. From the pending list: a parking as for 'behind'
--   'end'     message, as it was claimed; failure, to add to that; reason, for its batch or schedule;
--             its lane, if that is known; and callBegun, if the reason allows for that. args then also has what archiveTask reads
-- args.gates          each has a gate, its dueAt, and the fields of a width
-- args.lanes          each has a lane, the gates from and to, the dueAt of the latter, forSlot if that is only a guess,
--                     and forRoom unless the lane is paused or held
--
-- A task that starts or ends keeps its lane in "sluice_lane", which tells its keys to a command that cannot run the rules.
--
-- Reply: view; and results, with the fields of Result in ../commit.go for each move. An empty one is 'left'
local attempt = attemptMark(args.attempt)
local LEFT, CLEAR, ENDED, FULL = {}, {'outcome', 'clear'}, {'outcome', 'ended'}, {'outcome', 'full'}

-- The lanes that tasks have left: lane -> {count = how many, gate = where they started, tokens = their cost, weight}.
local shortened = {}
-- The tasks that have started, and the arguments of ZADD for their leases.
local started, leases = {}, {}
-- The lanes that are known to be empty.
local empty = {}

-- removePending tells whether the task was there. Rounds claim at the old end of the list, and a search finds tasks anywhere.
local function removePending(id)
  if args.searchEnd then
    return blankPending(id)
  end
  return redis.call('LREM', pending, '-1', id) == 1
end

-- takeOut takes a task out of the pending list or its lane, and tells whether it was there.
local function takeOut(move, state, mark)
  local id, from = move.id, move.from
  if from then
    if state ~= 'scheduled' or laneOf(mark) ~= from then
      return false
    end
    redis.call('ZREM', asynq .. 'scheduled', id)
    shortened[from] = shortened[from] or {count = 0, tokens = 0}
    shortened[from].count = shortened[from].count + redis.call('ZREM', base .. 'lane:' .. from, id)
  elseif state == 'retry' and move.action == 'end' then
    redis.call('ZREM', asynq .. 'retry', id)
  else
    if state ~= 'pending' or not removePending(id) then
      return false
    end
    redis.call('HDEL', tasks .. id, 'pending_since')
    if laneOf(mark) then -- it was parked, and something else made it pending
      leaveLane(id, laneOf(mark))
    end
  end
  return not batchDrops(id)
end

-- lacksRoom lets some urgent tasks pass, since they would otherwise wait behind the whole pending list.
local MOST_URGENT = 100
local function lacksRoom(move)
  return args.memoryIsShort and not move.from and
    not (decodeLane(move.lane).urgent and redis.call('ZCARD', base .. 'lane:' .. move.lane) < MOST_URGENT)
end

local function parkTask(move, state, mark)
  if lacksRoom(move) then
    return {'outcome', 'no room'}
  elseif not takeOut(move, state, mark) then
    return LEFT
  end
  park(move)
  empty[move.lane] = nil
  return {'outcome', 'parked', 'gate', move.gate}
end

local function parkBehind(move, state, mark)
  local gate, dueAt = gateWithBacklog(move.lane)
  if not gate then
    return CLEAR
  end
  if move.action == 'start' then -- the tokens that it gives back are room for the older one
    setDue('XX', now, gate)
  end
  move.gate, move.dueAt = gate, dueAt or now
  return parkTask(move, state, mark)
end

-- Once a task has found no room, no later one may join a sequence ahead of it.
local joinsAreOver = false

local function joinTask(move, state, mark, _, _, _, member)
  if args.memoryIsShort and not move.from and not joinsAreOver then -- it can run in no other way, so a few have to pass
    joinsAreOver = redis.call('ZCARD', base .. 'lane:' .. move.lane) + redis.call('ZCARD', base .. 'lane:' .. heldLaneOf(move.sequence)) >= MOST_URGENT
  end
  if joinsAreOver then
    return {'outcome', 'no room'}
  elseif member or not takeOut(move, state, mark) then
    return LEFT
  end
  empty[move.lane] = nil
  return {'outcome', 'joined', 'merged', joinSequence(move) or false}
end

-- holdAgain is for a task that is not the first of its sequence and has got out, as by asynq's Inspector.
local function holdAgain(move, state, mark, member)
  if takeOut(move, state, mark) then
    redis.call('ZADD', base .. 'sequence:' .. member.sequence, 'NX', member.arrival, move.id)
    redis.call('ZADD', sequences, 'NX', nextCheck(), member.sequence)
    holdInSequence(move.id, member.sequence, member.arrival)
    advance(member.sequence)
  end
  return LEFT
end

local function hasOlder(lane, place)
  if empty[lane] then
    return false
  end
  local _, firstPlace = first(base .. 'lane:' .. lane)
  empty[lane] = not firstPlace
  return firstPlace and tonumber(firstPlace) <= tonumber(place)
end

local function lease(id)
  leases[#leases + 1] = args.leaseEnd
  leases[#leases + 1] = id
end

-- mayStartOne looks at all the moves, since a call that was sent before may have started a later one.
local function mayStartOne(move)
  if #leases > 0 or first(base .. 'gate:' .. move.gate) ~= move.from or first(base .. 'lane:' .. move.from) ~= move.id then
    return false
  end
  for _, other in ipairs(args.moves) do
    if redis.call('HGET', tasks .. other.id, 'sluice') == attempt then
      return false
    end
  end
  return true
end

-- isFarPastFull tells whether Redis is a tenth over its limit, or will not say. Producers alone cannot take it there.
local function isFarPastFull()
  local used, most = readMemory()
  return not (used and most) or tonumber(used) > 1.1 * tonumber(most)
end

-- lacksMemory tells whether a task has to wait before it adds its reply to Redis. A callback
-- frees its memory once it has run, so a backlog that has filled Redis can still drain through those.
local function lacksMemory(move)
  return isFull and (move.keepsResult or move.callbackID and isFarPastFull())
end

-- startTask does what asynq's own dequeue does.
local function startTask(move, state, mark, message, call, hold, member)
  local id, from = move.id, move.from
  member = member and decodeMember(member)
  if state == 'active' and mark == attempt then -- this call was sent before, perhaps so long ago that the lease has run out
    lease(id)
    return {'outcome', 'started', 'message', message}
  elseif args.startsOne and not mayStartOne(move) then
    return LEFT
  elseif move.once and call then -- another attempt has begun the call since the claim
    return LEFT
  elseif member and first(base .. 'sequence:' .. member.sequence) ~= id then
    return holdAgain(move, state, mark, member)
  elseif move.lane and laneOf(mark) ~= move.lane and hasOlder(move.lane, move.place) then -- another round has just parked that one
    return parkBehind(move, state, mark)
  elseif lacksMemory(move) then
    return FULL
  elseif paused or not takeOut(move, state, mark) then
    return LEFT
  end
  started[#started + 1] = id
  lease(id)
  if from or move.lane then
    redis.call('HSET', tasks .. id, 'state', 'active', 'sluice', attempt, 'sluice_lane', from or move.lane)
  else
    redis.call('HSET', tasks .. id, 'state', 'active', 'sluice', attempt)
  end
  if move.once then
    redis.call('HSET', tasks .. id, 'sluice_call', attempt)
  end
  if member then -- no task that joins late can pass it now
    redis.call('ZADD', base .. 'sequence:' .. member.sequence, '0', id)
  end
  if hold then
    redis.call('HDEL', tasks .. id, 'sluice_hold')
  end
  if from then
    local change = shortened[from]
    change.gate, change.tokens, change.weight = move.gate, change.tokens + move.tokens, move.weight
  end
  return {'outcome', 'started', 'message', message}
end

-- endTask archives a task that never became active. Its lane's turn stays as it is.
local function endTask(move, state, mark, message, call)
  local id = move.id
  if state == 'archived' and mark == attempt then -- this call was sent before
    return ENDED
  end
  local changedSinceClaim = message ~= move.message or call and not move.callBegun
  if paused or changedSinceClaim or not takeOut(move, state, mark) then
    return LEFT
  end
  noteEnd(id, 'failed', move.reason)
  redis.call('HSET', tasks .. id, 'sluice', attempt)
  if move.lane or move.from then
    redis.call('HSET', tasks .. id, 'sluice_lane', move.lane or move.from)
  end
  archiveTask(id, message .. move.failure, move.reason)
  return ENDED
end

-- noteExpiry leaves a task alone that has started or been given another since the claim.
local function noteExpiry(move)
  local id = move.id
  local state, old = unpack(redis.call('HMGET', tasks .. id, 'state', 'sluice_expiry'))
  if (old or '') ~= move.oldExpiry or state ~= 'pending' and state ~= 'scheduled' and state ~= 'retry' then
    return
  end
  redis.call('HSET', tasks .. id, 'sluice_expiry', move.expiry)
  if move.expiresAt == '0' then
    redis.call('ZREM', expiries, id)
    return
  end
  redis.call('ZADD', expiries, move.expiresAt, id)
  if move.action ~= 'start' and not hasRung and first(expiries) == id then -- this worker may be gone by then
    ring()
  end
end

-- noteCallback leaves a task alone that has started or ended since the claim.
local function noteCallback(move)
  local state = redis.call('HGET', tasks .. move.id, 'state')
  if state == 'pending' or state == 'scheduled' or state == 'retry' then
    keepCallback(move.id, move)
  end
end

local actions = {start = startTask, park = parkTask, behind = parkBehind, join = joinTask, ['end'] = endTask}

local results, decided = {}, {}
for i, move in ipairs(args.moves or {}) do
  results[i] = LEFT
  local staysSmall = args.memoryIsShort and move.action == 'leave' and move.oldExpiry == ''
  if move.expiry and not staysSmall then
    noteExpiry(move)
  end
  if move.callbackID and not staysSmall then
    noteCallback(move)
  end
  if move.action ~= 'leave' then
    results[i] = actions[move.action](move, unpack(redis.call('HMGET', tasks .. move.id, 'state', 'sluice', 'msg', 'sluice_call', 'sluice_hold', 'sluice_sequence')))
  elseif move.place and redis.call('HGET', tasks .. move.id, 'state') == 'pending' then
    redis.pcall('HSETNX', tasks .. move.id, 'sluice', parkedMark(move.place, move.lane)) -- a full Redis may refuse it
  end
  if results[i] ~= CLEAR and results[i] ~= FULL and not (args.searchEnd and results[i] == LEFT) then -- a round may have a task that a search leaves
    decided[#decided + 1] = move.id
  end
end
if args.searchEnd then
  removeBlanks()
  redis.call('ZREMRANGEBYSCORE', claimed, args.searchEnd, args.searchEnd)
end
if #started > 0 then
  redis.call('LPUSH', asynq .. 'active', unpack(started))
end
if #leases > 0 then
  redis.call('ZADD', asynq .. 'lease', unpack(leases))
end
if #decided > 0 then
  redis.call('ZREM', claimed, unpack(decided))
end

-- endMoves forgets a lane's moves, and reopens a gate that kept its room for it. It gives their count and the time of the last.
-- A lane that goes on keeps a little of that time, or it would get just one start from a window that opens all at once.
local function endMoves(lane, goesOn)
  local text = redis.call('HGET', base .. 'moves', lane)
  if not text then
    return 0, now
  end
  local count, movedAt, keptGate = string.match(text, '^(%d+) (%S+) ?(.*)')
  redis.call('HDEL', base .. 'moves', lane)
  if keptGate ~= '' and widthOf(keptGate).kept then
    local keptFor = goesOn and (redis.call('ZSCORE', due, keptGate) - movedAt) / 32 or 0
    setDue('XX', string.format('%d', math.max(tonumber(now), math.floor(movedAt + keptFor))), keptGate)
  end
  return tonumber(count), movedAt
end

for lane, change in pairs(shortened) do
  countTasks(lane, string.format('%d', -change.count))
  local firstPlace = noteFirstTask(lane)
  if change.gate then
    local gateKey, urgent = base .. 'gate:' .. change.gate, isUrgent(change.gate)
    endMoves(lane, firstPlace)
    -- After heavy tasks an empty lane stays beside its rivals, or it could wipe out their cost by rejoining.
    local turns = change.tokens / change.weight
    if not firstPlace and (turns <= change.count or urgent or redis.call('ZCARD', gateKey) == 1) then
      leaveGate(change.gate, lane)
    elseif urgent then
      redis.call('ZADD', gateKey, 'XX', firstPlace, lane)
    elseif redis.call('ZSCORE', gateKey, lane) then
      redis.call('ZINCRBY', gateKey, string.format('%.6f', turns), lane)
      setWeight(change.gate, lane, change.weight)
    end
  end
end

for _, update in ipairs(args.gates or {}) do
  if redis.call('ZSCORE', due, update.gate) then
    setDue('CH', update.dueAt, update.gate)
    if update.open or update.tasks ~= '0' then
      setWidth(update.gate, update)
    end
  end
end

-- moveLane sends a lane to the gate that refused its first task.
--
-- Two busy gates may never have room at one moment. So from its third move on, a lane goes to the front of the
-- new gate, and the old gate keeps its room until the lane starts. It does so for no longer than the lane has
-- just waited there, so the room that is kept is that of the gate which is harder to pass.
local LONGEST_KEPT, TIME_TO_RETURN = 60e6, 10e3
local function moveLane(move)
  local lane, fromGate, toGate, dueAt = move.lane, move.from, move.to, move.dueAt
  if not redis.call('ZSCORE', base .. 'gate:' .. fromGate, lane) then
    return
  end
  leaveGate(fromGate, lane)
  local moves, movedAt = endMoves(lane)
  local turn, keptGate = now, ''
  local neitherIsSideGate = not (decodeGate(fromGate).main or decodeGate(toGate).main)
  if move.forRoom and moves >= (move.forSlot and 1 or 2) and neitherIsSideGate then
    local _, frontTurn = first(base .. 'gate:' .. toGate)
    turn = frontTurn and tonumber(frontTurn) < NEWCOMER and string.format('%.6f', frontTurn - 1) or '0'
    local latest = now + math.min(now - movedAt, LONGEST_KEPT)
    local startsAt = move.forSlot and latest or tonumber(dueAt)
    if startsAt <= latest and redis.call('ZSCORE', due, fromGate) then
      keptGate = fromGate
      setDue('CH', string.format('%d', startsAt + TIME_TO_RETURN), fromGate)
      setWidth(fromGate, {kept = true})
    end
  end
  redis.call('HSET', base .. 'moves', lane, string.format('%d %s %s', moves + 1, now, keptGate))
  local _, firstPlace = first(base .. 'lane:' .. lane)
  standAt(toGate, lane, isUrgent(toGate) and firstPlace or turn, dueAt)
end

for _, move in ipairs(args.lanes or {}) do
  moveLane(move)
end
for i, move in ipairs(args.moves or {}) do
  if move.mayMerge and mergeLate(move.id) then
    results[i] = {'merged', 1, unpack(results[i] or {})}
  end
end
return {'view', view(redis.call('ZCARD', claimed)), 'results', results}
