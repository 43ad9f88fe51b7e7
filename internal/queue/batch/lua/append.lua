-- Parks the next tasks of a batch. It stores nothing unless the batch holds
-- exactly the tasks that come before them, so a resent call or a second producer
-- adds no task twice. Appending nothing at index 0 creates the record, or reads it.
--
-- ARGV[1]  now: see put.lua
-- ARGV[2]  safetyNet: see put.lua
-- ARGV[3]  batch: its ID
-- ARGV[4]  fingerprint: of the whole input
-- ARGV[5]  keep: how long the record outlives the batch's end, in milliseconds
-- ARGV[6]  from: the index of the first of these tasks
-- ARGV[7]  digestBefore: of all tasks before these
-- ARGV[8]  digestAfter: of all tasks, these included
-- ARGV[9]  last: "1" if the input ends with these tasks
-- Then, for each task:
--   message: the task as asynq encodes it
--   lane: where it waits
--   paces: in seconds; see put.lua
--   place: in µs on the shared clock
--
-- Reply: the record's {total, digest, fingerprint, sealed, cancelled} afterwards;
-- nil if there is no record; {ID} if a task that has not ended holds one of the IDs
--
-- The record's other fields are the counts done, failed, dropped and unknown,
-- which is part of failed; run and lines, from open.lua; created, keep and ended; last_place, for the expected finish; and tasks:<limit> and
-- cost:<limit>, from which the first release makes its own.
local b = batchKeys(ARGV[3])
local from, count = tonumber(ARGV[6]), (#ARGV - 9) / 4

if redis.call('EXISTS', b.record) == 0 then
  if from > 0 then
    return nil
  end
  redis.call('HSET', b.record, 'fingerprint', ARGV[4], 'keep', ARGV[5], 'created', now, 'digest', ARGV[7],
    'total', '0', 'done', '0', 'failed', '0', 'dropped', '0')
  redis.call('ZREM', base .. 'batches:ended', b.id)
  redis.call('ZADD', base .. 'batches:open', now, b.id)
end

local function position()
  return redis.call('HMGET', b.record, 'total', 'digest', 'fingerprint', 'sealed', 'cancelled')
end

local stored = position()
local total, digest, fingerprint, sealed, cancelled = unpack(stored)
if total ~= ARGV[6] or digest ~= ARGV[7] or fingerprint ~= ARGV[4] or sealed or cancelled then
  return stored
end

for i = 0, count - 1 do
  if deleteIfEnded(batchTaskID(b, from + i)) then
    return {batchTaskID(b, from + i)}
  end
end
if count > 0 then
  local loads = {}
  for i = 0, count - 1 do
    local at = 10 + 4 * i
    putBatchTask(batchTaskID(b, from + i), ARGV[at], ARGV[at + 1], ARGV[at + 2], ARGV[at + 3], loads)
  end
  recordLaneLoads(b, loads, ARGV[#ARGV])
  redis.call('HSET', b.record, 'total', from + count, 'digest', ARGV[8])
end
if ARGV[9] == '1' then
  redis.call('HSET', b.record, 'sealed', '1')
  endBatchIfDone(b)
end
return position()
