
-- Functions that keep a batch's counts. Its tasks have the IDs
-- "batch:<id>:<index>", and its keys are
--   <base>batch:<id>           hash: the record; see ../batch/lua/append.lua
--   <base>batch-settled:<id>   bitmap: index -> 1 once the task's outcome is counted
--   <base>batch-unsent:<id>    bitmap: index -> 1 if the task was dropped, or is yet to be added by ../batch/lua/feed.lua
--   <base>batch-failed:<id>    zset: index -> index
--   <base>batch-errors:<id>    hash: index -> why it failed
--   <base>batch-messages:<id>  hash: index -> a failed task's message, which asynq's archive may drop
--   <base>batch-lanes:<id>     zset: lane -> seconds that the batch's tasks in it need; the 1,000 longest
--   <base>batches:open, <base>batches:ended   zsets: id -> when it was created, in µs

local function batchKeys(batch)
  return {
    id = batch,
    record = base .. 'batch:' .. batch,
    counted = base .. 'batch-settled:' .. batch,
    unsent = base .. 'batch-unsent:' .. batch,
    failed = base .. 'batch-failed:' .. batch,
    errors = base .. 'batch-errors:' .. batch,
    messages = base .. 'batch-messages:' .. batch,
    lanes = base .. 'batch-lanes:' .. batch,
  }
end

local function batchTaskID(b, index)
  return 'batch:' .. b.id .. ':' .. index
end

-- batchOf gives the keys of a task's batch and the task's index, or nothing.
local function batchOf(id)
  local batch, index = string.match(id, '^batch:(.+):(%d+)$')
  if batch then
    local b = batchKeys(batch)
    if tonumber(index) < tonumber(redis.call('HGET', b.record, 'total') or 0) then
      return b, index
    end
  end
end

-- summariseBatch is for sendNotice.
local function summariseBatch(b)
  local total, done, failed, dropped, skipped, unknown, cancelled, inputError =
    unpack(redis.call('HMGET', b.record, 'total', 'done', 'failed', 'dropped', 'skipped', 'unknown', 'cancelled', 'input_error'))
  local summary = {id = b.id, state = 'done', total = total, done = done, failed = failed, skipped = skipped, unknown = unknown}
  summary.cancelled = dropped - (skipped or 0)
  if inputError or failed ~= '0' then
    summary.state, summary.error = 'failed', inputError or redis.call('HGET', b.errors, first(b.failed) or '')
  elseif cancelled or summary.cancelled > 0 then
    summary.state = 'cancelled'
  end
  return summary
end

-- endBatchIfDone ends a batch that is sealed or cancelled once every task has an
-- outcome. Its notice is sent, and its keys start to expire.
local function endBatchIfDone(b)
  local total, done, failed, dropped, sealed, cancelled, keep, created =
    unpack(redis.call('HMGET', b.record, 'total', 'done', 'failed', 'dropped', 'sealed', 'cancelled', 'keep', 'created'))
  if not (sealed or cancelled) or done + failed + dropped < tonumber(total) or redis.call('HSETNX', b.record, 'ended', '1') == 0 then
    return
  end
  sendNotice(b.record, summariseBatch(b))
  local ended = base .. 'batches:ended'
  redis.call('DEL', b.lanes)
  for _, key in ipairs({b.record, b.counted, b.unsent, b.failed, b.errors, b.messages}) do
    redis.call('PEXPIRE', key, keep)
  end
  -- Take a few batches whose records have expired off the list.
  for _, old in ipairs(redis.call('ZRANGE', ended, '0', '7')) do
    if redis.call('EXISTS', batchKeys(old).record) == 0 then
      redis.call('ZREM', ended, old)
    end
  end
  redis.call('ZREM', base .. 'batches:open', b.id)
  redis.call('ZADD', ended, created, b.id)
  if redis.call('PTTL', ended) < tonumber(keep) then
    redis.call('PEXPIRE', ended, keep)
  end
end

-- isUnknown tells whether a failed task's call may have been carried out. See package outcome.
local UNKNOWN = 'outcome unknown'
local function isUnknown(reason)
  return reason and string.sub(reason, 1, #UNKNOWN) == UNKNOWN
end

-- forgetFailure takes a task off the list of failures, if it is on it.
local function forgetFailure(b, index)
  if redis.call('ZREM', b.failed, index) == 0 then
    return false
  end
  if isUnknown(redis.call('HGET', b.errors, index)) then
    redis.call('HINCRBY', b.record, 'unknown', '-1')
  end
  redis.call('HDEL', b.errors, index)
  redis.call('HDEL', b.messages, index)
  redis.call('HINCRBY', b.record, 'failed', '-1')
  return true
end

-- recordOutcome counts a task as 'done', 'failed' or 'dropped'. The first
-- outcome stands, except that a failed task may yet succeed, when someone runs
-- it from asynq's archive. A task whose call has begun never counts as dropped,
-- or it would be taken for one that is safe to send.
local function recordOutcome(b, index, outcome, reason)
  local call = outcome == 'dropped' and redis.call('HGET', tasks .. batchTaskID(b, index), 'sluice_call')
  if call == 'answered' then
    outcome = 'done'
  elseif call then
    outcome, reason = 'failed', UNKNOWN .. ': it was cancelled after its call had begun'
  end
  if redis.call('SETBIT', b.counted, index, '1') == 1 and not (outcome == 'done' and forgetFailure(b, index)) then
    return
  end
  redis.call('HINCRBY', b.record, outcome, '1')
  if outcome == 'dropped' then
    redis.call('SETBIT', b.unsent, index, '1')
  elseif outcome == 'failed' then
    if isUnknown(reason) then
      redis.call('HINCRBY', b.record, 'unknown', '1')
    end
    redis.call('ZADD', b.failed, index, index)
    redis.call('HSET', b.errors, index, reason)
    local message = redis.call('HGET', tasks .. batchTaskID(b, index), 'msg')
    if message then
      redis.call('HSET', b.messages, index, message)
    end
  end
  endBatchIfDone(b)
end

-- dropTask deletes a task that is in none of asynq's lists. A reply that it has is kept for the batch to read.
local function dropTask(b, index)
  local key = tasks .. batchTaskID(b, index)
  local result = redis.call('HGET', key, 'result')
  sendCallback(batchTaskID(b, index), 'cancelled')
  recordOutcome(b, index, 'dropped')
  redis.call('DEL', key)
  if result then
    redis.call('HSET', key, 'result', result)
    redis.call('PEXPIRE', key, redis.call('HGET', b.record, 'keep'))
  end
end

-- dropWaiting deletes a task whose state is 'scheduled' or 'retry', given its mark.
local function dropWaiting(b, index, state, mark)
  local id = batchTaskID(b, index)
  if laneOf(mark) then
    leaveLane(id, laneOf(mark))
  end
  redis.call('ZREM', asynq .. state, id)
  dropTask(b, index)
end

-- batchDrops deletes a task if its batch is cancelled, and tells whether it did.
-- The caller has already taken the task out of asynq's lists.
local function batchDrops(id)
  local b, index = batchOf(id)
  if not b or redis.call('HEXISTS', b.record, 'cancelled') == 0 or redis.call('GETBIT', b.counted, index) == 1 then
    return false
  end
  dropTask(b, index)
  return true
end

-- batchLost counts a task that has ended without a worker reporting it.
local function batchLost(id)
  local b, index = batchOf(id)
  if not b then
    return
  end
  local state = redis.call('HGET', tasks .. id, 'state')
  if state == 'completed' then
    recordOutcome(b, index, 'done')
  elseif state == 'archived' then
    recordOutcome(b, index, 'failed', 'archived outside Sluice')
  elseif not state then
    recordOutcome(b, index, 'failed', 'deleted outside Sluice')
  end
end

