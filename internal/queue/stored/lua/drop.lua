-- Deletes tasks that are failed, retrying or waiting. It walks the pending list only a few times, so
-- its reply may cover only the first tasks.
--
-- args.tasks  each has an id, and its state as the caller saw it
-- and those of change.lua

-- drop gives nil, and does nothing, if the task would take too many walks.
local function drop(id, state)
  local task = find(id)
  if task.state ~= state then
    return MOVED_ON
  end
  if task.asynqState == 'pending' and blankPending(id) == nil then
    return nil
  end
  takeOut(task)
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
  redis.call('DEL', tasks .. id)
  return CHANGED
end

local results = {}
for i, seen in ipairs(args.tasks) do
  results[i] = drop(seen.id, seen.state)
  if not results[i] then
    break
  end
end
removeBlanks()
return reply(results)
