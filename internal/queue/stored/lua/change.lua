-- Functions for the steps that change tasks for an operator. They all have
--
-- args.now        see put.lua
-- args.safetyNet  see put.lua
-- args.attempt    random text, by which a resent call is recognised
--
--   <base>changed:<attempt>  string: the call's reply, for 30 s
--
-- Their reply has a letter for each task: see Result in ../change.go.
local CHANGED, MOVED_ON, BATCH_CANCELLED = 'y', 'm', 'c'
local replyKey = base .. 'changed:' .. args.attempt

local earlierReply = redis.call('GET', replyKey)
if earlierReply then
  return earlierReply
end

local function reply(results)
  local text = table.concat(results)
  redis.call('SET', replyKey, text, 'EX', '30')
  return text
end

-- find reads where a task is. Its state is in an operator's words, as in ../task.go.
local function find(id)
  local asynqState, mark, uniqueKey = unpack(redis.call('HMGET', tasks .. id, 'state', 'sluice', 'unique_key'))
  local task = {id = id, asynqState = asynqState, lane = laneOf(mark), uniqueKey = uniqueKey}
  task.batch, task.index = batchOf(id)
  if asynqState == 'archived' or not asynqState and task.batch and redis.call('HEXISTS', task.batch.messages, task.index) == 1 then
    task.state = 'failed'
  elseif asynqState == 'retry' then
    task.state = 'retrying'
  elseif asynqState == 'pending' or asynqState == 'scheduled' and task.lane then
    task.state = 'waiting'
  elseif asynqState == 'scheduled' then
    task.state = 'scheduled'
  end
  return task
end

-- takeOut takes a task out of its lane and asynq's sorted sets, but not out of the pending list.
local function takeOut(task)
  if task.lane then -- also if asynq's Inspector has moved it since it was parked
    leaveLane(task.id, task.lane)
  end
  if task.asynqState and task.asynqState ~= 'pending' then
    redis.call('ZREM', asynq .. task.asynqState, task.id)
  end
  redis.call('ZREM', base .. 'expired', task.id)
end

