-- Gives a batch more indexes, whose tasks feed.lua adds later and in any order.
-- With no indexes before or after, it creates the record. It also takes back a cancellation.
--
-- args.now        see put.lua
-- args.safetyNet  see put.lua
-- args.batch      its ID
-- args.from       how many indexes it has
-- args.total      how many it is to have
-- args.lines      a digest of what all those tasks ask for
-- args.run        the ID of the run that creates it
-- args.keep       how long the record outlives the batch's end, in milliseconds
--
-- Reply: 1; 0 if another caller has added indexes meanwhile; nil if the batch is gone
local b, from, total = batchKeys(args.batch), tonumber(args.from), tonumber(args.total)
if redis.call('EXISTS', b.record) == 0 then
  if from > 0 then
    return nil
  end
  redis.call('HSET', b.record, 'created', now, 'run', args.run, 'keep', args.keep, 'total', '0', 'done', '0', 'failed', '0', 'dropped', '0')
  redis.call('ZREM', base .. 'batches:ended', b.id)
  redis.call('ZADD', base .. 'batches:open', now, b.id)
end
local storedTotal, storedLines = unpack(redis.call('HMGET', b.record, 'total', 'lines'))
if storedTotal ~= args.from then -- unless the call was sent again
  return storedLines == args.lines and 1 or 0
end

redis.call('HSET', b.record, 'total', args.total, 'lines', args.lines, 'sealed', '1')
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
