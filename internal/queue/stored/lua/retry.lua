-- Puts failed and retrying tasks back in line. A worker then takes each through its limits.
--
-- ARGV[1..3]  see change.lua
-- ARGV[4]     nanoseconds: the time in Unix nanoseconds
-- ARGV[5]     allRetries: added to a message, it gives the task all its retries again
-- Then, for each task:
--   id
--   state: 'failed' or 'retrying', as the caller saw it
--   lane: where a batch's failed task waits, or '' to make it pending
--   paces: in seconds; see put.lua
--   place: in µs on the shared clock
local reopened = {} -- batch ID -> {its keys, the loads of its lanes}

local function retry(id, state, lane, paces, place)
  local task, key = find(id), tasks .. id
  local b = task.batch
  if task.state ~= state then
    return MOVED_ON
  elseif b and redis.call('HEXISTS', b.record, 'cancelled') == 1 then
    return BATCH_CANCELLED
  end
  takeOut(task)
  if state == 'failed' then
    local message = (redis.call('HGET', key, 'msg') or redis.call('HGET', b.messages, task.index)) .. ARGV[5]
    redis.call('HSET', key, 'msg', message)
    redis.call('HDEL', key, 'sluice', 'sluice_hold', 'sluice_call') -- its place, and its time of being pushed back, start afresh
    local schedule = scheduleOf(id)
    if schedule then
      redis.call('HDEL', schedule, 'noted_run')
    end
    if b and forgetFailure(b, task.index) then
      redis.call('SETBIT', b.counted, task.index, '0')
      reopened[b.id] = reopened[b.id] or {keys = b, loads = {}}
      if lane ~= '' then
        putBatchTask(id, message, lane, paces, place, reopened[b.id].loads)
        return CHANGED
      end
    end
  end
  redis.call('HSET', key, 'state', 'pending', 'pending_since', ARGV[4])
  redis.call('LPUSH', pending, id)
  return CHANGED
end

local results = {}
for at = 6, #ARGV, 5 do
  results[#results + 1] = retry(unpack(ARGV, at, at + 4))
end
for _, batch in pairs(reopened) do
  reopenBatch(batch.keys, batch.loads, ARGV[#ARGV])
end
return reply(results)
