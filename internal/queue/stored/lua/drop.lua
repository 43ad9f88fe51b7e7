-- Deletes tasks that are failed, retrying or waiting. It walks the pending list at most once, so
-- its reply may cover only the first tasks.
--
-- args.tasks  each has an id, and its state as the caller saw it
-- and those of change.lua

-- Redis can only find or remove an element of a list by walking it. So one search also finds the task's newer
-- neighbours, each is blanked where it stands, and a walk from the nearer end removes the blanks.
local NEIGHBOURS = 500
local positions, blanks, searched, isNearNewEnd = {}, 0, false, false

local function search(id)
  searched = true
  local position = redis.call('LPOS', pending, id, 'RANK', '-1')
  if position then
    local from = math.max(position - NEIGHBOURS, 0)
    local length = redis.call('LLEN', pending)
    for i, neighbour in ipairs(redis.call('LRANGE', pending, from, position)) do
      positions[neighbour] = from + i - 1 - length -- from the old end, since a drop may send a notice
    end
    isNearNewEnd = position < length / 2
  end
end

-- drop gives nil, and does nothing, if the task would take a second search.
local function drop(id, state)
  local task = find(id)
  if task.state ~= state then
    return MOVED_ON
  end
  if task.asynqState == 'pending' then
    if not searched then
      search(id)
    elseif not positions[id] then
      return nil
    end
    if positions[id] then
      redis.call('LSET', pending, positions[id], '')
      blanks = blanks + 1
    end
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
  if task.uniqueKey and task.uniqueKey ~= '' and redis.call('GET', task.uniqueKey) == id then
    redis.call('DEL', task.uniqueKey)
  end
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
if blanks > 0 then
  redis.call('LREM', pending, isNearNewEnd and blanks or -blanks, '')
end
return reply(results)
