-- Looks at some of a batch's tasks that have no outcome. It counts those that
-- were deleted or archived from outside, and if the batch is cancelled deletes
-- those that wait. A pending task is left to batchDrops, as taking it out of a
-- long list is slow.
--
-- args.batch         its ID
-- args.from          the index to start at, a multiple of 8
-- args.count         how many tasks to look at, a multiple of 8
-- args.withMessages  to give the messages of the tasks that still have no outcome
--
-- Reply: next, the index to go on from or -1; counted, how many tasks got an outcome; and messages
local b = batchKeys(args.batch)
local storedTotal, cancelled, ended = unpack(redis.call('HMGET', b.record, 'total', 'cancelled', 'ended'))
if not storedTotal or ended then
  return {'next', -1}
end
local total, from = tonumber(storedTotal), tonumber(args.from)

-- Skip to the byte of the bitmap that holds the first task without an outcome.
local open = redis.call('BITPOS', b.counted, '0', from / 8)
from = math.max(from, open - open % 8)
local upTo, counted, messages = math.min(total, from + args.count), 0, {}
for index = from, upTo - 1 do
  if redis.call('GETBIT', b.counted, index) == 0 then
    local id = batchTaskID(b, index)
    local state, mark = unpack(redis.call('HMGET', tasks .. id, 'state', 'sluice'))
    if redis.call('GETBIT', b.unsent, index) == 1 then
      if cancelled then
        recordOutcome(b, index, 'dropped')
        counted = counted + 1
      end
    elseif not state or state == 'archived' or state == 'completed' then
      batchLost(id)
      counted = counted + 1
    elseif cancelled and (state == 'scheduled' or state == 'retry') then
      dropWaiting(b, index, state, mark)
      counted = counted + 1
    elseif args.withMessages then
      messages[#messages + 1] = redis.call('HGET', tasks .. id, 'msg')
    end
  end
end
return {'next', upTo < total and upTo or -1, 'counted', counted, 'messages', messages}
