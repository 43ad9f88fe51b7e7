-- Deletes tasks that are failed, retrying or waiting.
--
-- args.tasks  each has an id, and its state as the caller saw it
-- and those of change.lua

-- Finding a task in the pending list takes time in proportion to the list's length. So one search
-- also finds the task's newer neighbours, each is blanked where it stands, and one pass removes the blanks.
local NEIGHBOURS = 500
local positions, blanks = {}, 0

local function blankPending(id)
  local position = not positions[id] and redis.call('LPOS', pending, id, 'RANK', '-1')
  if position then
    local from = math.max(position - NEIGHBOURS, 0)
    for i, neighbour in ipairs(redis.call('LRANGE', pending, from, position)) do
      positions[neighbour] = from + i - 1
    end
  end
  if positions[id] then
    redis.call('LSET', pending, positions[id], '')
    blanks = blanks + 1
  end
end

local function drop(id, state)
  local task = find(id)
  if task.state ~= state then
    return MOVED_ON
  end
  takeOut(task)
  if task.asynqState == 'pending' then
    blankPending(id)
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
end
if blanks > 0 then
  redis.call('LREM', pending, -blanks, '')
end
return reply(results)
