-- Parks the next tasks of a batch. It stores nothing unless the batch holds
-- exactly the tasks that come before them, so a resent call or a second producer
-- adds no task twice. Appending nothing at index 0 creates the record, or reads it.
--
-- args.now           see put.lua
-- args.safetyNet     see put.lua
-- args.batch         its ID
-- args.fingerprint   of the whole input
-- args.keep          how long the record outlives the batch's end, in milliseconds
-- args.from          the index of the first of these tasks
-- args.digestBefore  of all tasks before these
-- args.digestAfter   of all tasks, these included
-- args.last          if the input ends with these tasks
-- args.tasks         each has a message, and a route as in put.lua. One that is skipped is only counted
--
-- Reply: the record's total, skipped, digest, fingerprint, sealed and cancelled afterwards; or
-- conflict, an ID that a task which has not ended holds; or nil if there is no record
--
-- The record's other fields are the counts done, failed, dropped (which includes skipped) and unknown (part of failed);
-- run and lines, from open.lua; created, keep and ended; and last_place, for the expected finish.
local b = batchKeys(args.batch)
local from, added = tonumber(args.from), args.tasks or {}

if redis.call('EXISTS', b.record) == 0 then
  if from > 0 then
    return nil
  end
  redis.call('HSET', b.record, 'fingerprint', args.fingerprint, 'keep', args.keep, 'created', now, 'digest', args.digestBefore,
    'total', '0', 'done', '0', 'failed', '0', 'dropped', '0')
  redis.call('ZREM', base .. 'batches:ended', b.id)
  redis.call('ZADD', base .. 'batches:open', now, b.id)
end

local function readRecord()
  return unpack(redis.call('HMGET', b.record, 'total', 'digest', 'fingerprint', 'sealed', 'cancelled', 'skipped'))
end

local function position()
  local total, digest, fingerprint, sealed, cancelled, skipped = readRecord()
  return {'total', total, 'skipped', skipped, 'digest', digest, 'fingerprint', fingerprint, 'sealed', sealed, 'cancelled', cancelled}
end

local total, digest, fingerprint, sealed, cancelled = readRecord()
if total ~= args.from or digest ~= args.digestBefore or fingerprint ~= args.fingerprint or sealed or cancelled then
  return position()
end

for index = from, from + #added - 1 do
  if deleteIfEnded(batchTaskID(b, index)) then
    return {'conflict', batchTaskID(b, index)}
  end
end
if #added > 0 then
  local loads = {}
  for i, task in ipairs(added) do
    local index = from + i - 1
    if task.skipped then
      redis.call('SETBIT', b.counted, index, '1')
      redis.call('HINCRBY', b.record, 'dropped', '1')
      redis.call('HINCRBY', b.record, 'skipped', '1')
    else
      putBatchTask(batchTaskID(b, index), task.message, task, loads)
    end
  end
  recordLaneLoads(b, loads, added[#added].place)
  redis.call('HSET', b.record, 'total', from + #added, 'digest', args.digestAfter)
end
if args.last then
  redis.call('HSET', b.record, 'sealed', '1')
  endBatchIfDone(b)
end
return position()
