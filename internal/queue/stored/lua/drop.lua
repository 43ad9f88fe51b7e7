-- Deletes tasks that are failed, retrying, scheduled or waiting. It walks the pending list only a few times, so
-- its reply may cover only the first tasks.
--
-- args.tasks  each has an id, and its state as the caller saw it. It may have
--             sparesCall  to leave it alone if its call may have begun
--             keptUntil   in Unix seconds, to keep it as cancelled, with completion added to its message
--             and what keepCallback reads, unless it has failed and so has had its callback
-- and those of change.lua

-- drop gives nil, and does nothing, if the task would take too many walks.
local function drop(seen)
  local id, state = seen.id, seen.state
  local task, key = find(id), tasks .. id
  if task.state ~= state or seen.sparesCall and redis.call('HEXISTS', key, 'sluice_call') == 1 then
    return MOVED_ON
  end
  if task.asynqState == 'pending' and blankPending(id) == nil then
    return nil
  end
  takeOut(task)
  if state ~= 'failed' then
    keepCallback(id, seen)
    sendCallback(id, 'cancelled')
  end
  if task.batch then
    -- A failed task stays a failure of its batch. Without its copy it cannot be retried.
    if state == 'failed' then
      batchLost(id)
    else
      recordOutcome(task.batch, task.index, 'dropped')
    end
    redis.call('HDEL', task.batch.messages, task.index)
  end
  notifyOfRun(id, state == 'failed' and 'failed' or 'cancelled')
  -- A run whose task is gone would otherwise read as done.
  local schedule = scheduleOf(id)
  if schedule and (state ~= 'failed' or redis.call('HGET', schedule, 'noted_run') ~= id) then
    noteRun(schedule, id, state == 'failed' and 'failed' or 'cancelled', '')
  end
  freeUniqueLock(task.uniqueKey, id)
  endTerms(id)
  if seen.keptUntil and not task.batch then
    redis.call('ZADD', asynq .. 'completed', seen.keptUntil, id)
    redis.call('HSET', key, 'state', 'completed', 'msg', redis.call('HGET', key, 'msg') .. seen.completion, 'sluice_cancelled', '1')
    redis.call('HDEL', key, 'sluice', 'sluice_hold', 'sluice_checkpoint', 'pending_since')
  else
    redis.call('DEL', key)
  end
  return CHANGED
end

local results = {}
for i, seen in ipairs(args.tasks) do
  results[i] = drop(seen)
  if not results[i] then
    break
  end
end
removeBlanks()
return reply(results)
