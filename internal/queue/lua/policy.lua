-- Functions on what a type's policy keeps with its tasks. A worker works that out; see ../terms.go.
--
--   <base>expiries          zset: task ID -> when to see whether it has expired
--   <base>sequence:<name>   zset: task ID -> its turn, which is 0 once it has started
--   <base>twins:<name>      hash: twin -> the sequence's newest task with it, which a newer one may replace
--   <base>sequences         zset: name -> when to check that its first task is on its way
--
-- Only the first task of a sequence is in its own lane. The others are held in a lane that stands at no gate.
-- A task has the fields "sluice_expiry" and "sluice_sequence" while it is in those sets; see codec.lua.
local expiries, sequences = base .. 'expiries', base .. 'sequences'

-- advance lets the first task of a sequence go to its own lane. It first drops those that were ended from outside.
local function advance(sequence)
  local MOST_DROPPED = 100
  local key, heldLane = base .. 'sequence:' .. sequence, heldLaneOf(sequence)
  for _ = 1, MOST_DROPPED do
    local id = first(key)
    if not id then
      redis.call('DEL', base .. 'twins:' .. sequence)
      redis.call('ZREM', sequences, sequence)
      return
    end
    local state, mark, text = unpack(redis.call('HMGET', tasks .. id, 'state', 'sluice', 'sluice_sequence'))
    local member, isHeld = decodeMember(text), state == 'scheduled' and laneOf(mark) == heldLane
    local belongs = member and member.sequence == sequence
    if belongs and isHeld then
      local lane, place = member.lane, placeOf(mark)
      leaveLane(id, heldLane)
      local parking = {id = id, lane = lane, place = place, asks = member.asks, gate = gateWithBacklog(lane) or firstGate(lane), dueAt = place}
      return joinLane(parking, redis.call('ZSCORE', asynq .. 'scheduled', id))
    elseif not isHeld then
      leaveLane(id, heldLane)
    end
    if belongs and state ~= 'archived' and state ~= 'completed' then
      return
    elseif belongs then
      redis.call('HDEL', tasks .. id, 'sluice_sequence')
    end
    redis.call('ZREM', key, id)
  end
  redis.call('ZADD', sequences, '0', sequence) -- the next search goes on
end

-- nextCheck gives when to check a sequence again. The more there are, the less often. Whole seconds let one search check many.
local function nextCheck()
  return string.format('%d', (math.floor(args.now / 1e6) + 5 + math.floor(redis.call('ZCARD', sequences) / 1000)) * 1e6)
end

-- nextTwin gives the ID of a task's next twin, if that is near it in their sequence, and the sequence.
local function nextTwin(id)
  local MOST_LOOKED_AT = 100
  local member = decodeMember(redis.call('HGET', tasks .. id, 'sluice_sequence'))
  local newest = member and member.twin and redis.call('HGET', base .. 'twins:' .. member.sequence, member.twin)
  local key = newest and newest ~= id and base .. 'sequence:' .. member.sequence
  local rank = key and redis.call('ZRANK', key, id)
  for _, otherId in ipairs(rank and redis.call('ZRANGE', key, rank + 1, rank + MOST_LOOKED_AT) or {}) do
    local other = decodeMember(redis.call('HGET', tasks .. otherId, 'sluice_sequence'))
    if other and other.twin == member.twin then
      return otherId, member.sequence
    end
  end
end

-- forgetTerms takes a task out of these sets, and gives the sequence that it was in.
local function forgetTerms(id)
  local expiry, text = unpack(redis.call('HMGET', tasks .. id, 'sluice_expiry', 'sluice_sequence'))
  if expiry or text then
    redis.call('ZREM', expiries, id)
    redis.call('HDEL', tasks .. id, 'sluice_expiry', 'sluice_sequence')
  end
  local member = decodeMember(text)
  if not member then
    return nil
  end
  redis.call('ZREM', base .. 'sequence:' .. member.sequence, id)
  if member.twin and redis.call('HGET', base .. 'twins:' .. member.sequence, member.twin) == id then
    redis.call('HDEL', base .. 'twins:' .. member.sequence, member.twin)
  end
  return member.sequence
end

-- endTerms is for a task that ends, and lets the next of its sequence go.
local function endTerms(id)
  local sequence = forgetTerms(id)
  if sequence then
    advance(sequence)
  end
end

