-- Functions on gates, for the scripts that claim and commit. They take the time as args.now.
--
-- Lanes at a gate take turns by tokens: a lane's turn rises by the cost of each task that it starts,
-- divided by its weight, and the lowest turn goes next. A lane joins with the time as its turn. That is far
-- above any count of tokens, which marks it as a newcomer until claim.lua gives it a real one.
--
-- A side gate holds the lanes whose first task is too heavy for the room
-- that the gate has, so that lighter lanes can go on. A type gate is a side gate too.
-- Its lanes wait for a worker that knows the type, which claims them whether it is due or not.
--
--   <base>claimed      zset: task ID -> until when a worker is deciding on it
--   <base>width        hash: gate -> its width, unless that is the default; see codec.lua
--   <base>recheck      zset: sleeping gates to try again when there is nothing better to do
--   <base>side:<gate>  set: the gate's side gates
--   <base>moves        hash: lane -> "<gates it has moved to since its last start> <when it last moved> <any gate that keeps its room for it>"
--   <base>weights:<gate>  hash: lane -> its weight, if that is not 1; and "extra" -> the sum of those, less 1 for each
local NEWCOMER, LONGEST_CLAIM = 1e15, 30e6
local now = args.now
local claimed, widths, rechecks = base .. 'claimed', base .. 'width', base .. 'recheck'
local typeGates = base .. 'side:' .. MAIN_TYPE_GATE
local paused = redis.call('EXISTS', asynq .. 'paused') == 1

local function widthOf(gate)
  return decodeWidth(redis.call('HGET', widths, gate))
end

local function setWidth(gate, width)
  local text = encodeWidth(width)
  if text then
    redis.call('HSET', widths, gate, text)
  else
    redis.call('HDEL', widths, gate)
  end
end

local function setWeight(gate, lane, weight)
  local weights = base .. 'weights:' .. gate
  local change = weight - (redis.call('HGET', weights, lane) or 1)
  if change ~= 0 then
    redis.call('HINCRBYFLOAT', weights, 'extra', string.format('%.6f', change))
    if tonumber(weight) == 1 then
      redis.call('HDEL', weights, lane)
    else
      redis.call('HSET', weights, lane, weight)
    end
  end
end

-- leaveGate takes a lane from a gate, and forgets the gate if that was its last lane.
local function leaveGate(gate, lane)
  redis.call('ZREM', base .. 'gate:' .. gate, lane)
  if redis.call('EXISTS', base .. 'gate:' .. gate) == 1 then
    setWeight(gate, lane, 1)
  else
    redis.call('DEL', base .. 'weights:' .. gate)
    redis.call('ZREM', due, gate)
    if redis.call('EXISTS', due) == 0 then
      redis.call('DEL', base .. 'latest')
    end
    redis.call('ZREM', rechecks, gate)
    redis.call('HDEL', widths, gate)
    local mainGate = decodeGate(gate).main
    if mainGate then
      redis.call('SREM', base .. 'side:' .. mainGate, gate)
      redis.call('ZREM', urgentDue, gate)
    end
  end
end

-- isInForce tells whether a claim has yet to lapse. One that ends absurdly late was made by a worker that could not read the shared clock.
local function isInForce(claimEnd)
  return tonumber(claimEnd) > tonumber(now) and tonumber(claimEnd) < now + LONGEST_CLAIM
end

-- readTask gives the record of a task for the worker (see Task in ../task.go), and its state, message and mark.
local function readTask(id)
  local state, message, mark, since, hold, call, expiry, member = unpack(redis.call('HMGET', tasks .. id,
    'state', 'msg', 'sluice', 'pending_since', 'sluice_hold', 'sluice_call', 'sluice_expiry', 'sluice_sequence'))
  if hold or call or expiry or member or mark and since then
    return {
      'id', id, 'message', message, 'mark', mark, 'since', since, 'hold', hold, 'call', call, 'expiry', expiry, 'inSequence', member and 1,
    }, state, message, mark
  end
  return {'id', id, 'message', message, mark and 'mark' or 'since', mark or since}, state, message, mark
end

-- searchDue gives when search.lua has an expiry or a sequence to see to, or false.
local function searchDue()
  if redis.call('EXISTS', expiries, sequences) == 0 then
    return false
  end
  local _, expiry = first(expiries)
  local _, check = first(sequences)
  return expiry and check and (tonumber(expiry) < tonumber(check) and expiry or check) or expiry or check
end

-- view gives the record of what is left to do in the queue; see View in ../claim.go.
-- A caller that has just seen no gates can say so.
local function view(claimedCount, hasNoGates)
  if paused then
    return {}
  end
  local pendingCount = redis.call('LLEN', pending)
  local gate, dueAt, _, secondDueAt = unpack(hasNoGates and {} or redis.call('ZRANGE', due, '0', '1', 'WITHSCORES'))
  if not gate and pendingCount == 0 then
    return {'pending', 0, 'claimed', claimedCount, 'searchDue', searchDue()}
  elseif not gate then -- searches come anyway. Tasks that are held in sequences take memory, though they stand at no gate
    return {'pending', pendingCount, 'claimed', claimedCount, 'scheduled', redis.call('ZCARD', asynq .. 'scheduled')}
  end
  local width = widthOf(gate)
  local record = {
    'pending', pendingCount, 'claimed', claimedCount, 'searchDue', searchDue(),
    'scheduled', redis.call('ZCARD', asynq .. 'scheduled'), 'rechecks', redis.call('ZCARD', rechecks),
    'firstGate', gate, 'firstDue', dueAt, width.open and 'firstIsOpen' or 'firstWidth', width.open or width.tasks,
  }
  local function add(name, value)
    local length = #record
    record[length + 1], record[length + 2] = name, value
  end
  if secondDueAt then
    add('secondDue', secondDueAt)
  end
  -- With one gate in all, its name tells whether there are urgent gates or type gates.
  local only = not secondDueAt and decodeGate(gate)
  if not only or only.urgent then
    local urgentGate, urgentAt = first(urgentDue)
    if urgentGate then
      add('urgentGate', urgentGate)
      add('urgentDue', urgentAt)
    end
  end
  if not only or only.isTypeGate then
    add('typeGates', redis.call('SRANDMEMBER', typeGates, '32'))
  end
  return record
end

