-- Parks tasks at indexes that open.lua gave. It takes a task only if its index has none yet,
-- or one that was dropped or has failed. So an index never has two calls, whoever else retries it.
--
-- args.now           see put.lua
-- args.safetyNet     see put.lua
-- args.batch         its ID
-- args.retryUnknown  to replace a task whose outcome is unknown too
-- args.tasks         each has a message, a route as in put.lua, and its index in the batch
--
-- Reply: 1; 0 if the batch is cancelled; nil if it is gone
local b, added = batchKeys(args.batch), args.tasks or {}
local lastPlace = added[1] and added[#added].place
local created, cancelled, ended, storedPlace = unpack(redis.call('HMGET', b.record, 'created', 'cancelled', 'ended', 'last_place'))
if not created then
  return nil
elseif cancelled then
  return 0
elseif storedPlace == lastPlace then -- the call was sent again
  return 1
end

local loads = {}
for _, task in ipairs(added) do
  local index = task.index
  local id, failure = batchTaskID(b, index), redis.call('HGET', b.errors, index)
  local free = redis.call('GETBIT', b.unsent, index) == 1 or failure and (args.retryUnknown or not isUnknown(failure))
  if free and not deleteIfEnded(id) then
    if redis.call('SETBIT', b.counted, index, '0') == 1 and not forgetFailure(b, index) then
      redis.call('HINCRBY', b.record, 'dropped', '-1')
    end
    redis.call('SETBIT', b.unsent, index, '0')
    putBatchTask(id, task.message, task, loads)
  end
end
if next(loads) and ended then
  redis.call('PERSIST', b.unsent)
  reopenBatch(b, loads, lastPlace)
elseif next(loads) then
  recordLaneLoads(b, loads, lastPlace)
end
return 1
