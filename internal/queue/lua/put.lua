-- Functions for the steps that add tasks to a queue. See PutArgs in ../enqueue.go.
--
-- args.now        in µs on the shared clock
-- args.nanoseconds  the time in Unix nanoseconds
-- args.safetyNet  the earliest time at which plain asynq may run a task that is
--                 parked now, in Unix seconds. The task's expected wait is added to it
--
-- A task's route is these of its fields:
--   lane   where it would wait, unless it has no limits
--   paces  the seconds that its cost takes at each gate of the lane, with spaces between
--   asks   see ../asks.go
--   place  in µs on the shared clock
--   viaPending  if a worker has to see the task before it waits
local now, safetyNet = args.now, tonumber(args.safetyNet)

-- expectedWait gives the seconds until a new task can expect to start.
local function expectedWait(route)
  local longest, gates, i = 0, decodeLane(route.lane).gates, 0
  for pace in string.gmatch(route.paces, '%S+') do
    i = i + 1
    local gate = gates[i]
    local depth = redis.call('ZSCORE', base .. 'depth:' .. gate.limit, gate.key) or 0
    longest = math.max(longest, (depth + 1) * pace)
  end
  return longest
end

local function makePending(id)
  redis.call('HSET', tasks .. id, 'state', 'pending', 'pending_since', args.nanoseconds)
  redis.call('LPUSH', pending, id)
end

-- parkNew puts a task whose hash exists at the back of its lane.
local gates = {}
local function parkNew(id, route)
  local lane = route.lane
  gates[lane] = gates[lane] or gateWithBacklog(lane) or firstGate(lane)
  local runAt = safetyNet + math.min(math.ceil(expectedWait(route)), 1e9)
  joinLane({id = id, lane = lane, place = route.place, asks = route.asks, type = route.type, gate = gates[lane], dueAt = now}, runAt)
end

-- putTask does what asynq's own enqueue does, except that a task which would only wait joins
-- its lane. It gives the task's state, or 'duplicate' or 'conflict'. The task has a route, and
--   attempt      random text, by which a resent call is recognised
--   id, type
--   message      the task as asynq encodes it
--   state        'pending', 'scheduled' or 'aggregating'
--   seconds      when to process the task, in Unix seconds
--   group        asynq's aggregation group, or ''
--   unique       asynq's uniqueness key, or ''
--   ttl          of that key, in seconds
local function putTask(task)
  local id, key = task.id, tasks .. task.id
  local oldState, sentBy = unpack(redis.call('HMGET', key, 'state', 'sluice_sent'))
  if sentBy == task.attempt then
    return oldState
  elseif task.unique ~= '' and redis.call('EXISTS', task.unique) == 1 then
    return 'duplicate'
  elseif oldState then
    return 'conflict'
  end
  redis.call('HSET', key, 'msg', task.message, 'state', task.state, 'sluice_sent', task.attempt)
  if task.unique ~= '' then
    redis.call('SET', task.unique, id, 'EX', task.ttl)
    redis.call('HSET', key, 'unique_key', task.unique)
  end
  if task.state == 'scheduled' then
    redis.call('ZADD', asynq .. 'scheduled', task.seconds, id)
  elseif task.state == 'aggregating' then
    redis.call('HSET', key, 'group', task.group)
    redis.call('ZADD', asynq .. 'g:' .. task.group, task.seconds, id)
    redis.call('SADD', asynq .. 'groups', task.group)
  elseif task.lane and not task.viaPending and redis.call('EXISTS', pending) == 0 and gateWithBacklog(task.lane) then
    -- A pending task has no place yet. If it is of this lane, a task that is parked now would pass it.
    parkNew(id, task)
    return 'scheduled'
  else
    makePending(id)
  end
  return task.state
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
-- slowest gate to loads[lane]. The route may also have what keepCallback reads.
local function putBatchTask(id, message, route, loads)
  redis.call('HSET', tasks .. id, 'msg', message)
  keepCallback(id, route)
  if route.viaPending then
    makePending(id)
  else
    parkNew(id, route)
  end
  local slowest = 1e-6
  for pace in string.gmatch(route.paces, '%S+') do
    slowest = math.max(slowest, tonumber(pace))
  end
  loads[route.lane] = (loads[route.lane] or 0) + slowest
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
  redis.call('HDEL', b.record, 'ended')
  for _, key in ipairs({b.record, b.counted, b.failed, b.errors, b.messages}) do
    redis.call('PERSIST', key)
  end
  redis.call('ZREM', base .. 'batches:ended', b.id)
  redis.call('ZADD', base .. 'batches:open', redis.call('HGET', b.record, 'created'), b.id)
end

