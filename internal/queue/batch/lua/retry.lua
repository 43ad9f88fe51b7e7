-- Parks failed tasks of a batch again, with all their retries. It passes over
-- those whose outcome is unknown.
--
-- ARGV[1]  now: see put.lua
-- ARGV[2]  safetyNet: see put.lua
-- ARGV[3]  batch: its ID
-- Then, for each task:
--   index: in the batch, from 0
--   message: the task as asynq encodes it
--   lane: where it waits
--   paces: in seconds; see put.lua
--   place: in µs on the shared clock
--
-- Reply: how many will run again, then the indexes of the tasks that a worker still
-- holds, which are left as they are; nil if the batch is gone or cancelled
local b = batchKeys(ARGV[3])
local created, cancelled = unpack(redis.call('HMGET', b.record, 'created', 'cancelled'))
if not created or cancelled then
  return nil
end

local held, loads, retried, reopened = {}, {}, 0, false
for at = 4, #ARGV, 5 do
  local index = ARGV[at]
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
        putBatchTask(id, ARGV[at + 1], ARGV[at + 2], ARGV[at + 3], ARGV[at + 4], loads)
      end
    end
  end
end

if reopened then
  redis.call('PERSIST', b.unsent)
  reopenBatch(b, loads, ARGV[#ARGV])
end
return {retried, unpack(held)}
