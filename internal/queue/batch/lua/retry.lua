-- Parks failed tasks of a batch again, with all their retries. It passes over
-- those whose outcome is unknown.
--
-- args.now        see put.lua
-- args.safetyNet  see put.lua
-- args.batch      its ID
-- args.tasks      each has a message, a route as in put.lua, and its index in the batch
--
-- Reply: retried, how many will run again; and held, the indexes of the tasks that a worker
-- still holds, which are left as they are. It is nil if the batch is gone or cancelled
local b = batchKeys(args.batch)
local created, cancelled = unpack(redis.call('HMGET', b.record, 'created', 'cancelled'))
if not created or cancelled then
  return nil
end

local held, loads, retried, reopened = {}, {}, 0, false
for _, task in ipairs(args.tasks or {}) do
  local index = task.index
  local id = batchTaskID(b, index)
  if not redis.call('ZSCORE', b.failed, index) then -- the call was sent again
    retried = retried + 1
  elseif not isUnknown(redis.call('HGET', b.errors, index)) then
    local state = deleteIfEnded(id)
    if state == 'active' then
      table.insert(held, tonumber(index))
    else
      forgetFailure(b, index)
      redis.call('SETBIT', b.counted, index, '0')
      retried, reopened = retried + 1, true
      if not state then
        putBatchTask(id, task.message, task, loads)
      end
    end
  end
end

if reopened then
  redis.call('PERSIST', b.unsent)
  reopenBatch(b, loads, args.tasks[#args.tasks].place)
end
return {'retried', retried, 'held', held}
