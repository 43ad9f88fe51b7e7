-- Puts failed and retrying tasks back in line. A worker then takes each through its limits.
--
-- args.tasks  each has an id; its state as the caller saw it, 'failed' or 'retrying'; freshStart, to add to
--             the message of a failed one; and a route as in put.lua, with a lane only if it is a batch's failed task;
--             and what keepCallback reads
-- and those of change.lua
local reopened = {} -- batch ID -> {its keys, the loads of its lanes}

local function retry(id, state, route)
  local task, key = find(id), tasks .. id
  local b = task.batch
  if task.state ~= state then
    return MOVED_ON
  elseif b and redis.call('HEXISTS', b.record, 'cancelled') == 1 then
    return BATCH_CANCELLED
  end
  takeOut(task)
  if state == 'failed' then
    local message = (redis.call('HGET', key, 'msg') or redis.call('HGET', b.messages, task.index)) .. route.freshStart
    redis.call('HSET', key, 'msg', message)
    redis.call('HDEL', key, 'sluice', 'sluice_hold', 'sluice_call') -- its place, and its time of being pushed back, start afresh
    endTerms(id)
    local schedule = scheduleOf(id)
    if schedule then
      redis.call('HDEL', schedule, 'noted_run')
    end
    if b and forgetFailure(b, task.index) then
      redis.call('SETBIT', b.counted, task.index, '0')
      reopened[b.id] = reopened[b.id] or {keys = b, loads = {}}
      if route.lane then
        putBatchTask(id, message, route, reopened[b.id].loads)
        return CHANGED
      end
    end
  end
  keepCallback(id, route)
  makePending(id)
  return CHANGED
end

local results = {}
for i, seen in ipairs(args.tasks) do
  results[i] = retry(seen.id, seen.state, seen)
end
for _, batch in pairs(reopened) do
  reopenBatch(batch.keys, batch.loads, args.tasks[#args.tasks].place)
end
return reply(results)
