-- Functions for the steps that add tasks to a queue. Their arguments start with
--
-- ARGV[1]  now: in µs on the shared clock
-- ARGV[2]  safetyNet: the earliest time at which plain asynq may run a task that
--          is parked now, in Unix seconds. The task's expected wait is added to it
--
-- A task's "paces" are the seconds that its cost takes at each gate of its lane,
-- in the lane's order, each followed by "/" and what it asks there; see ../asks.go.
local now, safetyNet = ARGV[1], tonumber(ARGV[2])

-- expectedWait gives the seconds until a new task of a lane can expect to start.
local function expectedWait(lane, paces)
  local longest = 0
  for limit, key in string.gmatch(gatesOf(lane), '([^&=]*)=([^&]*)') do
    local depth = redis.call('ZSCORE', base .. 'depth:' .. limit, key) or 0
    local pace, rest = string.match(paces, '^(%S+)/%S* (.*)$')
    longest, paces = math.max(longest, (depth + 1) * pace), rest
  end
  return longest
end

-- parkNew puts a task whose hash exists at the back of its lane.
local gates = {}
local function parkNew(id, lane, paces, place)
  gates[lane] = gates[lane] or gateWithBacklog(lane) or firstGate(lane)
  local runAt = safetyNet + math.min(math.ceil(expectedWait(lane, paces)), 1e9)
  joinLane(id, lane, place, runAt, gates[lane], now, now, (string.gsub(paces, '%S+/', '')))
end

-- putTask does what asynq's own enqueue does, except that a task which would
-- only wait joins its lane. It gives the task's state, or 'duplicate' or 'conflict'.
--
-- ARGV[at]     attempt: random text, by which a resent call is recognised
-- ARGV[at+1]   id: the task's ID
-- ARGV[at+2]   message: the task as asynq encodes it
-- ARGV[at+3]   state: 'pending', 'scheduled' or 'aggregating'
-- ARGV[at+4]   seconds: when to process the task, in Unix seconds
-- ARGV[at+5]   nanoseconds: the same time, in Unix nanoseconds
-- ARGV[at+6]   group: asynq's aggregation group, or ''
-- ARGV[at+7]   unique: asynq's uniqueness key, or ''
-- ARGV[at+8]   ttl: of that key, in seconds
-- ARGV[at+9]   lane: where the task would wait, or '' if it has no limits
-- ARGV[at+10]  paces: see above
-- ARGV[at+11]  place: in µs on the shared clock
local function putTask(at)
  local attempt, id, message, state, seconds, nanoseconds, group, unique, ttl, lane, paces, place = unpack(ARGV, at, at + 11)
  local task = tasks .. id
  local old = redis.call('HMGET', task, 'state', 'sluice_sent')
  if old[2] == attempt then
    return old[1]
  elseif unique ~= '' and redis.call('EXISTS', unique) == 1 then
    return 'duplicate'
  elseif old[1] then
    return 'conflict'
  end
  redis.call('HSET', task, 'msg', message, 'state', state, 'sluice_sent', attempt)
  if unique ~= '' then
    redis.call('SET', unique, id, 'EX', ttl)
    redis.call('HSET', task, 'unique_key', unique)
  end
  if state == 'scheduled' then
    redis.call('ZADD', asynq .. 'scheduled', seconds, id)
  elseif state == 'aggregating' then
    redis.call('HSET', task, 'group', group)
    redis.call('ZADD', asynq .. 'g:' .. group, seconds, id)
    redis.call('SADD', asynq .. 'groups', group)
  elseif gateWithBacklog(lane) then
    parkNew(id, lane, paces, place)
    return 'scheduled'
  else
    redis.call('HSET', task, 'pending_since', nanoseconds)
    redis.call('LPUSH', pending, id)
  end
  return state
end

-- deleteIfEnded deletes a task that asynq keeps only as history, so that its ID
-- is free, and gives the state of any other task with that ID.
local function deleteIfEnded(id)
  local state = redis.call('HGET', tasks .. id, 'state')
  if state == 'archived' or state == 'completed' then
    redis.call('ZREM', asynq .. state, id)
    redis.call('DEL', tasks .. id)
    return false
  end
  return state
end

-- putBatchTask parks a batch's task, and adds the seconds that it takes at its
-- slowest gate to loads[lane].
local function putBatchTask(id, message, lane, paces, place, loads)
  redis.call('HSET', tasks .. id, 'msg', message)
  parkNew(id, lane, paces, place)
  local slowest = 1e-6
  for pace in string.gmatch(paces, '(%S+)/') do
    slowest = math.max(slowest, tonumber(pace))
  end
  loads[lane] = (loads[lane] or 0) + slowest
end

-- recordLaneLoads adds loads to the batch's lanes. It keeps only the longest,
-- since those decide when the batch ends.
local function recordLaneLoads(b, loads, lastPlace)
  for lane, seconds in pairs(loads) do
    redis.call('ZINCRBY', b.lanes, seconds, lane)
  end
  redis.call('ZREMRANGEBYRANK', b.lanes, '0', '-1001')
  redis.call('HSET', b.record, 'last_place', lastPlace)
end

-- reopenBatch lets a batch go on after failed tasks were put back, also if it had ended.
local function reopenBatch(b, loads, lastPlace)
  recordLaneLoads(b, loads, lastPlace)
  local done, failed, dropped, created = unpack(redis.call('HMGET', b.record, 'done', 'failed', 'dropped', 'created'))
  local outcomes = done + failed + dropped
  redis.call('HSET', b.record, 'mark', now, 'mark_count', outcomes, 'next_mark', now, 'next_mark_count', outcomes)
  redis.call('HDEL', b.record, 'ended')
  for _, key in ipairs({b.record, b.counted, b.failed, b.errors, b.messages}) do
    redis.call('PERSIST', key)
  end
  redis.call('ZREM', base .. 'batches:ended', b.id)
  redis.call('ZADD', base .. 'batches:open', created, b.id)
end

