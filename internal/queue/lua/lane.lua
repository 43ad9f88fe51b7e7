-- Functions on lanes.
--
-- KEYS[1]  <base>due       zset: gate -> when to try it next
-- KEYS[2]  <asynq>pending  asynq's list of pending tasks
-- KEYS[3]  <base>absent    never written. While a cluster moves the hash slot, a missing
--                          key makes Redis refuse the call, so no script sees half a queue
--
-- The other keys follow from those and share their hash slot:
--   <base>lane:<lane>     zset: task ID -> place, which is when the task was first seen
--   <base>gate:<gate>     zset: lane -> its turn; the lowest goes next. See lanes/lua/gate.lua
--   <base>urgent          zset: a copy of the urgent gates in due, so that they can be served first
--   <base>waiting         hash: limit -> tasks in the lanes that pass it
--   <base>depth:<limit>   zset: key -> tasks in the lanes that pass it
--   <base>oldest:<limit>  zset: lane -> the place of its first task
--   <base>asks            hash: lane -> its tasks' mean cost and newest tier under each limit. See ../asks.go
--   <base>latest          hash: task type -> the ID of the last task of it that was parked, as a probe to pick from
--
-- Gates and lanes go by their names, which codec.lua reads. Every lane with tasks stands at one gate (but see policy.lua),
-- and every gate with lanes is in due. An urgent lane stands at an urgent gate, where its turn is the
-- place of its first task. Times and places are µs on the shared clock. They are passed as text,
-- because Lua rounds large numbers when it prints.
--
-- A task's mark is the field "sluice" of asynq's hash for it.
-- Four more fields are ours: "sluice_hold" (see ../wait.go), "sluice_call" (see lanes/call.go),
-- "sluice_checkpoint" (see lanes/lua/checkpoint.lua) and "sluice_sent" (see put.lua).
local due, pending = KEYS[1], KEYS[2]
local base, asynq = string.sub(due, 1, -4), string.sub(pending, 1, -8)
local tasks, urgentDue = asynq .. 't:', base .. 'urgent'

local function isUrgent(gate)
  return decodeGate(gate).urgent
end

-- firstGate gives where a lane stands if no gate has refused it.
local function firstGate(lane)
  return decodeLane(lane).gates[1].waitsAt
end

-- ring has idle workers look at the queue. They watch only its pending list, so
-- a script rings when it gives them other work. See ../lanes/bell.go.
local hasRung = false
local function ring()
  if not hasRung then
    hasRung = true
    redis.pcall('PUBLISH', base .. 'bell', '') -- an ACL may deny the channel
  end
end

-- setDue is ZADD on due, with one of that command's options.
local function setDue(option, dueAt, gate)
  if redis.call('ZADD', due, option, dueAt, gate) == 1 and option == 'NX' then
    ring()
  end
  local score = isUrgent(gate) and redis.call('ZSCORE', due, gate)
  if score then
    redis.call('ZADD', urgentDue, score, gate)
  end
end

-- first gives the lowest member of a zset, and its score.
local function first(zset)
  local entry = redis.call('ZRANGE', zset, '0', '0', 'WITHSCORES')
  return entry[1], entry[2]
end

-- countTasks keeps waiting and depth true after a lane grew or shrank by delta.
local function countTasks(lane, delta)
  for _, gate in ipairs(decodeLane(lane).gates) do
    if gate.limit ~= '' then
      if redis.call('HINCRBY', base .. 'waiting', gate.limit, delta) <= 0 then
        redis.call('HDEL', base .. 'waiting', gate.limit)
      end
      if tonumber(redis.call('ZINCRBY', base .. 'depth:' .. gate.limit, delta, gate.key)) <= 0 then
        redis.call('ZREM', base .. 'depth:' .. gate.limit, gate.key)
      end
    end
  end
end

-- noteFirstTask keeps oldest true after a lane's first task may have changed. It gives that task's place, if there is one.
local function noteFirstTask(lane)
  local _, place = first(base .. 'lane:' .. lane)
  if not place then
    redis.call('HDEL', base .. 'asks', lane)
  end
  for _, gate in ipairs(decodeLane(lane).gates) do
    if gate.limit ~= '' and place then
      redis.call('ZADD', base .. 'oldest:' .. gate.limit, place, lane)
    elseif gate.limit ~= '' then
      redis.call('ZREM', base .. 'oldest:' .. gate.limit, lane)
    end
  end
  return place
end

-- noteAsks takes the costs of a task that has joined a lane into the lane's means, and keeps its tiers.
local function noteAsks(lane, asks)
  local old = redis.call('HGET', base .. 'asks', lane)
  if asks == '' or asks == old then
    return
  end
  local length, means = redis.call('ZCARD', base .. 'lane:' .. lane), {}
  for limit, mean in string.gmatch(old or '', '(%S*)=([^:]+)') do
    means[limit] = tonumber(mean)
  end
  local merged = string.gsub(asks, '(%S*)=([^:]+)', function(limit, cost)
    local mean = means[limit] or tonumber(cost)
    return limit .. string.format('=%.12g', mean + (cost - mean) / length)
  end)
  redis.call('HSET', base .. 'asks', lane, merged)
end

-- gateWithBacklog tells whether a new task of this lane has others to wait behind.
-- If so it gives one of the lane's gates, and when that gate is due if it is known.
local function gateWithBacklog(lane)
  for _, gate in ipairs(decodeLane(lane).gates) do
    local dueAt = redis.call('ZSCORE', due, gate.waitsAt)
    if dueAt then
      return gate.waitsAt, dueAt
    end
  end
  if redis.call('EXISTS', base .. 'lane:' .. lane) == 1 then -- it stands at a side gate or an awaited one
    return firstGate(lane)
  end
end

-- standAt puts a lane at a gate. A newcomer passes the time as its turn. A new gate is due at dueAt.
local function standAt(gate, lane, turn, dueAt)
  redis.call('ZADD', base .. 'gate:' .. gate, 'NX', turn, lane)
  setDue('NX', dueAt, gate)
  local mainGate = decodeGate(gate).main
  if mainGate then
    redis.call('SADD', base .. 'side:' .. mainGate, gate)
  end
end

-- stillStands tells whether an empty lane has yet to leave one of its gates.
local function stillStands(lane)
  for _, gate in ipairs(decodeLane(lane).gates) do
    if redis.call('ZSCORE', base .. 'gate:' .. gate.waitsAt, lane) then
      return true
    end
  end
  return false
end

-- joinLane parks a task whose hash exists and which is in none of asynq's lists. runAt is
-- when plain asynq would run it, in Unix seconds. A parking has
--   id, lane, place
--   since  when the task's trouble began, if it has any; see Wait in ../wait.go
--   asks   see ../asks.go, if they are known
--   type   the task's, if it is known
--   gate   where the lane goes if it stands nowhere, unless it is to stay so
--   dueAt  when that gate is due, if it is new
local function joinLane(parking, runAt)
  local id, lane, place = parking.id, parking.lane, parking.place
  local laneKey = base .. 'lane:' .. lane
  local firstId, firstPlace = first(laneKey)
  if parking.gate and not firstId and not stillStands(lane) then
    standAt(parking.gate, lane, not isUrgent(parking.gate) and args.now or place, parking.dueAt)
  end
  redis.call('ZADD', asynq .. 'scheduled', runAt, id)
  redis.call('HSET', tasks .. id, 'state', 'scheduled', 'sluice', parkedMark(place, lane, parking.since))
  if redis.call('ZADD', laneKey, place, id) == 1 then
    countTasks(lane, '1')
  end
  if not firstId or firstId == id or tonumber(place) < tonumber(firstPlace) then
    noteFirstTask(lane)
  end
  noteAsks(lane, parking.asks or '')
  local MOST_TYPES = 64
  if parking.type and redis.call('HSET', base .. 'latest', parking.type, id) == 1 and redis.call('HLEN', base .. 'latest') > MOST_TYPES then
    redis.call('DEL', base .. 'latest')
  end
end

-- leaveLane takes a task out of its lane. A lane that this empties leaves its gate when its turn comes.
local function leaveLane(id, lane)
  if redis.call('ZREM', base .. 'lane:' .. lane, id) == 1 then
    countTasks(lane, '-1')
    noteFirstTask(lane)
  end
end

