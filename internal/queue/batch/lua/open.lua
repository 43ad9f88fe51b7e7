-- Gives a batch more indexes, whose tasks feed.lua adds later and in any order.
-- With no indexes before or after, it creates the record. It also takes back a cancellation.
--
-- ARGV[1]  now: see put.lua
-- ARGV[2]  safetyNet: see put.lua
-- ARGV[3]  batch: its ID
-- ARGV[4]  from: how many indexes it has
-- ARGV[5]  total: how many it is to have
-- ARGV[6]  lines: a digest of what all those tasks ask for
-- ARGV[7]  run: the ID of the run that creates it
-- ARGV[8]  keep: how long the record outlives the batch's end, in milliseconds
--
-- Reply: 1; 0 if another caller has added indexes meanwhile; nil if the batch is gone
local b, from, total = batchKeys(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5])
if redis.call('EXISTS', b.record) == 0 then
  if from > 0 then
    return nil
  end
  redis.call('HSET', b.record, 'created', now, 'run', ARGV[7], 'keep', ARGV[8], 'total', '0', 'done', '0', 'failed', '0', 'dropped', '0')
  redis.call('ZREM', base .. 'batches:ended', b.id)
  redis.call('ZADD', base .. 'batches:open', now, b.id)
end
local storedTotal, storedLines = unpack(redis.call('HMGET', b.record, 'total', 'lines'))
if storedTotal ~= ARGV[4] then -- unless the call was sent again
  return storedLines == ARGV[6] and 1 or 0
end

redis.call('HSET', b.record, 'total', ARGV[5], 'lines', ARGV[6], 'sealed', '1')
redis.call('HDEL', b.record, 'cancelled')
if total > from then
  local wholeBytesFrom = math.ceil(from / 8)
  for index = from, 8 * wholeBytesFrom - 1 do
    redis.call('SETBIT', b.unsent, index, '1')
  end
  redis.call('SETRANGE', b.unsent, wholeBytesFrom, string.rep('\255', math.floor(total / 8) - wholeBytesFrom + 2))
  redis.call('PERSIST', b.unsent)
  reopenBatch(b, {}, now)
elseif total > 0 then
  endBatchIfDone(b)
end
return 1
