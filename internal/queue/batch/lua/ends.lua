-- Reads how some tasks of a batch ended. It stops early once it has a megabyte of replies.
--
-- args.batch  its ID
-- args.tasks  each has an index
--
-- Reply: nil if there is no such batch. Else ends, with a kind and a text for each task that was looked at:
--   'done' and its reply, 'lost' if it is done and asynq has no reply, 'failed' and why,
--   'dropped', or '' if it has not ended
local b = batchKeys(args.batch)
if redis.call('EXISTS', b.record) == 0 then
  return nil
end

local function endOf(index)
  if redis.call('GETBIT', b.counted, index) == 0 then
    return '', ''
  elseif redis.call('GETBIT', b.unsent, index) == 1 then
    return 'dropped', ''
  end
  local state, result = unpack(redis.call('HMGET', tasks .. batchTaskID(b, index), 'state', 'result'))
  local failure = redis.call('HGET', b.errors, index)
  if result or state == 'completed' then -- only a call that succeeded leaves a result, even if its worker then dies
    return 'done', result or ''
  elseif failure then
    return 'failed', failure
  elseif state == 'active' then -- an outcome is counted just before asynq writes it
    return '', ''
  end
  return 'lost', ''
end

local ends, bytes = {}, 0
for i, task in ipairs(args.tasks) do
  local kind, text = endOf(task.index)
  ends[i] = {'kind', kind, 'text', text}
  bytes = bytes + #text
  if bytes > 1e6 then
    break
  end
end
return {'ends', ends}
