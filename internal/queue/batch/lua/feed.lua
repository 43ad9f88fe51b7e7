-- Parks tasks at indexes that open.lua gave. It takes a task only if its index has none yet,
-- or one that was dropped or has failed. So an index never has two calls, whoever else retries it.
--
-- ARGV[1]  now: see put.lua
-- ARGV[2]  safetyNet: see put.lua
-- ARGV[3]  batch: its ID
-- ARGV[4]  retryUnknown: "1" to replace a task whose outcome is unknown too
-- Then, for each task:
--   index: in the batch
--   message: the task as asynq encodes it
--   lane: where it waits
--   paces: in seconds; see put.lua
--   place: in µs on the shared clock
--
-- Reply: 1; 0 if the batch is cancelled; nil if it is gone
local b, lastPlace = batchKeys(ARGV[3]), ARGV[#ARGV]
local created, cancelled, ended, storedPlace = unpack(redis.call('HMGET', b.record, 'created', 'cancelled', 'ended', 'last_place'))
if not created then
  return nil
elseif cancelled then
  return 0
elseif storedPlace == lastPlace then -- the call was sent again
  return 1
end

local loads = {}
for at = 5, #ARGV, 5 do
  local index = ARGV[at]
  local id, failure = batchTaskID(b, index), redis.call('HGET', b.errors, index)
  local free = redis.call('GETBIT', b.unsent, index) == 1 or failure and (ARGV[4] == '1' or not isUnknown(failure))
  if free and not deleteIfEnded(id) then
    if redis.call('SETBIT', b.counted, index, '0') == 1 and not forgetFailure(b, index) then
      redis.call('HINCRBY', b.record, 'dropped', '-1')
    end
    redis.call('SETBIT', b.unsent, index, '0')
    putBatchTask(id, ARGV[at + 1], ARGV[at + 2], ARGV[at + 3], ARGV[at + 4], loads)
  end
end
if next(loads) and ended then
  redis.call('PERSIST', b.unsent)
  reopenBatch(b, loads, lastPlace)
elseif next(loads) then
  recordLaneLoads(b, loads, lastPlace)
end
return 1
