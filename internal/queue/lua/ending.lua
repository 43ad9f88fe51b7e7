-- Functions for a task that ends.

-- scheduleOf gives the record of the schedule whose latest run this task is, if there is one.
local function scheduleOf(id)
  local name = string.match(id, '^(.*)@')
  local record = name and base .. 'schedule:' .. name
  return record and redis.call('HGET', record, 'run') == id and record
end

-- noteRun keeps the state of a schedule's latest run in its record.
local function noteRun(record, id, state, reason)
  redis.call('HSET', record, 'noted_run', id, 'noted_state', state, 'noted_error', reason)
end

-- A schedule's run of one task has its notice in these keys, until it ends:
--   <base>notice:<run>     hash: see notice.lua
--   <base>notices:<name>   set: the schedule's runs that have one

-- notifyOfRun sends the notice of a task that is 'done', 'failed' or 'cancelled', if it has one.
local function notifyOfRun(id, state, reason)
  local name = string.match(id, '^(.*)@')
  if name and redis.call('SREM', base .. 'notices:' .. name, id) == 1 then
    sendNotice(base .. 'notice:' .. id, {id = id, state = state, error = reason, total = 1, [state] = 1, unknown = isUnknown(reason) and 1})
    redis.call('DEL', base .. 'notice:' .. id)
  end
end

-- freeUniqueLock deletes asynq's lock on a unique task, if there is one and the task still holds it.
local function freeUniqueLock(lock, id)
  if lock and lock ~= '' and redis.call('GET', lock) == id then
    redis.call('DEL', lock)
  end
end

-- isFollowed tells whether a batch or a schedule waits to hear how a task ends.
local function isFollowed(id)
  return batchOf(id) or scheduleOf(id) or redis.call('EXISTS', base .. 'notice:' .. id) == 1
end

-- noteEnd tells a task's batch or schedule, if it has one, that it is 'done' or has 'failed'. It may be repeated.
local function noteEnd(id, outcome, reason)
  local b, index = batchOf(id)
  if b then
    recordOutcome(b, index, outcome, reason)
  else
    notifyOfRun(id, outcome, reason)
  end
  local schedule = scheduleOf(id)
  if schedule then
    noteRun(schedule, id, outcome, reason)
  end
end

-- archiveTask puts a task that is in none of asynq's lists in the archive, sends its callback, counts it as asynq
-- does, and deletes some of the tasks there that are too old. See ArchiveFields in ../archive.go.
--
--   <base>expired  zset: the archive's expired tasks, with the same scores, so that they can be counted apart
--
-- args.archivedAt      now, in Unix seconds, as are the other times
-- args.tooOldAt        tasks that were archived by then are too old
-- args.today           the date in the names of asynq's daily counters
-- args.todayExpiresAt  when those expire
local function archiveTask(id, message, reason)
  local EXPIRED = 'expired before it could start' -- see package outcome
  local archive, isExpired = asynq .. 'archived', reason and string.sub(reason, 1, #EXPIRED) == EXPIRED
  sendCallback(id, isExpired and 'expired' or isUnknown(reason) and 'unknown' or 'failed', reason)
  redis.call('ZADD', archive, args.archivedAt, id)
  redis.call('HSET', tasks .. id, 'state', 'archived', 'msg', message)
  redis.call('HDEL', tasks .. id, 'sluice_call', 'sluice_hold') -- only a person runs it again
  endTerms(id)

  for _, counter in ipairs({asynq .. 'processed', asynq .. 'failed'}) do
    redis.call('INCR', counter)
    redis.call('INCR', counter .. ':' .. args.today)
    redis.call('EXPIREAT', counter .. ':' .. args.today, args.todayExpiresAt)
  end

  for _, old in ipairs(redis.call('ZRANGEBYSCORE', archive, '-inf', args.tooOldAt, 'LIMIT', '0', '100')) do
    redis.call('DEL', tasks .. old)
    redis.call('ZREM', archive, old)
  end
  if isExpired then
    local _, oldest = first(archive)
    redis.call('ZREMRANGEBYSCORE', base .. 'expired', '-inf', '(' .. oldest)
    redis.call('ZADD', base .. 'expired', args.archivedAt, id)
  end
end

