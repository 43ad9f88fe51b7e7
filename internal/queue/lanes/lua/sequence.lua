-- Functions that put tasks in sequences, for commit.lua. See ../../lua/policy.lua.

-- holdInSequence parks a task that is in none of asynq's lists behind the others of its sequence.
local function holdInSequence(id, sequence, place)
  joinLane({id = id, lane = heldLaneOf(sequence), place = place}, args.earliestRunAt)
end

-- waitingTwin gives a task of a sequence, if it can merge: it waits, has begun no work, and no round is about to start it.
local function waitingTwin(id, sequence)
  local state, mark, text, call = unpack(redis.call('HMGET', tasks .. id, 'state', 'sluice', 'sluice_sequence', 'sluice_call'))
  local twin, lane = decodeMember(text), state == 'scheduled' and laneOf(mark)
  local isClaimed = lane ~= heldLaneOf(sequence) and isInForce(redis.call('ZSCORE', claimed, id) or 0)
  if not twin or twin.sequence ~= sequence or not (lane or state == 'retry') or call or isClaimed or
    redis.call('HEXISTS', tasks .. id, 'sluice_checkpoint') == 1 then
    return nil
  end
  twin.id, twin.state, twin.parkedIn, twin.place = id, state, lane, lane and placeOf(mark)
  return twin
end

local function takeOutTwin(twin)
  if twin.parkedIn then
    leaveLane(twin.id, twin.parkedIn)
  end
  redis.call('ZREM', asynq .. twin.state, twin.id)
end

-- merge ends the older of two twins, and gives the newer one its turn and its place.
local function merge(older, newer)
  local key, sequenceKey = tasks .. older.id, base .. 'sequence:' .. older.sequence
  redis.call('ZADD', sequenceKey, 'LT', redis.call('ZSCORE', sequenceKey, older.id), newer.id)
  takeOutTwin(older)
  forgetTerms(older.id)
  redis.call('INCR', base .. 'merged:' .. args.today)
  redis.call('EXPIREAT', base .. 'merged:' .. args.today, args.todayExpiresAt)
  if older.place and newer.place and tonumber(older.place) < tonumber(newer.place) then
    takeOutTwin(newer)
    holdInSequence(newer.id, newer.sequence, older.place)
  end
  local message, uniqueLock = unpack(redis.call('HMGET', key, 'msg', 'unique_key'))
  freeUniqueLock(uniqueLock, older.id)
  sendCallback(older.id, 'merged', '', newer.id)
  if older.retention == '0' then
    redis.call('DEL', key)
    return
  end
  redis.call('ZADD', asynq .. 'completed', string.format('%d', args.archivedAt + older.retention), older.id)
  redis.call('HSET', key, 'state', 'completed', 'msg', message .. args.completion, 'sluice_merged', newer.id)
  redis.call('HDEL', key, 'sluice', 'sluice_hold')
end

-- mayReplace keeps a batch's tasks out of merging. A batch can be cancelled, or have an old task retried, and the other's update would be lost.
local function mayReplace(newerId, olderId)
  return not batchOf(newerId) and not isFollowed(olderId)
end

-- mergeTwins is for a task that has just joined, and tells whether it has merged with another.
local function mergeTwins(move)
  local twins = base .. 'twins:' .. move.sequence
  local otherId = redis.call('HGET', twins, move.twin)
  local older, newer = otherId and otherId ~= move.id and waitingTwin(otherId, move.sequence), waitingTwin(move.id, move.sequence)
  if not older or not newer or older.twin ~= move.twin then
    redis.call('HSET', twins, move.twin, move.id)
    return false
  end
  if move.from and tonumber(older.arrival) > tonumber(newer.arrival) then -- it was parked before its type had the policy
    older, newer = newer, older
  end
  redis.call('HSET', twins, move.twin, newer.id)
  if not mayReplace(newer.id, older.id) then
    return false
  end
  merge(older, newer)
  return true
end

-- mergeLate is for a task that waits on after a claim or a run, during which a twin may have come. It tells whether they have merged.
local function mergeLate(id)
  local newerId, sequence = nextTwin(id)
  if not newerId or not mayReplace(newerId, id) then
    return false
  end
  local older, newer = waitingTwin(id, sequence), waitingTwin(newerId, sequence)
  if not older or not newer then
    return false
  end
  merge(older, newer)
  advance(sequence)
  return true
end

-- joinSequence is for a task that is in none of asynq's lists, and tells whether it has merged with another.
local function joinSequence(move)
  local sequence, key = move.sequence, base .. 'sequence:' .. move.sequence
  local lastTurn = not move.from and redis.call('ZRANGE', key, '-1', '-1', 'WITHSCORES')[2]
  move.arrival = string.format('%d', math.max(tonumber(move.place), (lastTurn or 0) + 1)) -- workers' clocks differ a little
  redis.call('ZADD', key, move.arrival, move.id)
  redis.call('HSET', tasks .. move.id, 'sluice_sequence', encodeMember(move))
  holdInSequence(move.id, sequence, move.place)
  local merged = move.twin and mergeTwins(move)
  if move.twin and not move.from then -- a newer twin may be further up the pending list, so search.lua lets it go
    redis.call('ZADD', sequences, 'LT', now, sequence)
    ring()
  else
    redis.call('ZADD', sequences, 'NX', nextCheck(), sequence)
    advance(sequence)
  end
  return merged
end

