-- Functions on a task that an attempt has started.

local function stillHas(attempt, id)
  local state, mark = unpack(redis.call('HMGET', tasks .. id, 'state', 'sluice'))
  return state == 'active' and mark == attemptMark(attempt)
end

-- forgetCall notes that an attempt's call was not carried out. See ../call.go.
local function forgetCall(id, attempt)
  if redis.call('HGET', tasks .. id, 'sluice_call') == attemptMark(attempt) then
    redis.call('HDEL', tasks .. id, 'sluice_call')
  end
end

-- undoStart takes a task out of asynq's active list, and tells false if the attempt no longer has it.
local function undoStart(id, attempt, hold)
  if not stillHas(attempt, id) then
    return false
  end
  redis.call('LREM', asynq .. 'active', '1', id)
  redis.call('ZREM', asynq .. 'lease', id)
  forgetCall(id, attempt)
  if hold then
    redis.call('HSET', tasks .. id, 'sluice_hold', hold)
  end
  return true
end

