-- Drops some tasks of a batch, unless they are running or have ended.
--
-- args.batch  its ID
-- args.tasks  each has an index
--
-- Reply: 1, or nil if there is no such batch
local b = batchKeys(args.batch)
if redis.call('EXISTS', b.record) == 0 then
  return nil
end
for _, task in ipairs(args.tasks) do
  local index = task.index
  if redis.call('GETBIT', b.counted, index) == 0 then
    local id = batchTaskID(b, index)
    local state, mark, call = unpack(redis.call('HMGET', tasks .. id, 'state', 'sluice', 'sluice_call'))
    if (state == 'scheduled' or state == 'retry' or state == 'pending') and not call then -- a later command runs it, so this is not its end
      redis.call('HDEL', tasks .. id, 'sluice_callback_id')
    end
    if redis.call('GETBIT', b.unsent, index) == 1 then
      recordOutcome(b, index, 'dropped')
    elseif state == 'scheduled' or state == 'retry' then
      dropWaiting(b, index, state, mark)
    elseif state == 'pending' then
      redis.call('LREM', pending, '1', id)
      dropTask(b, index)
    end
  end
end
return 1
