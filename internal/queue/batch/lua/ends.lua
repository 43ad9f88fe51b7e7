-- Reads how some tasks of a batch ended. It stops early once it has a megabyte of replies.
--
-- ARGV[1]  batch: its ID
-- Then the index of each task.
--
-- Reply: nil if there is no such batch. Else, for each task that was looked at, a pair:
--   {'done', its reply}, {'lost', ''} if it is done and asynq has no reply, {'failed', why},
--   {'dropped', ''}, or {'', ''} if it has not ended
local b = batchKeys(ARGV[1])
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

local reply, bytes = {}, 0
for at = 2, #ARGV do
  local kind, text = endOf(ARGV[at])
  reply[#reply + 1] = kind
  reply[#reply + 1] = text
  bytes = bytes + #text
  if bytes > 1e6 then
    break
  end
end
return reply
