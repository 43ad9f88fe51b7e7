-- Functions for the task that is enqueued when something ends. See ../notice.go.
--
-- Until then its notice is kept in a hash that belongs to that thing, in these fields:
--   notify_id        the task's ID. It stays, so that no second notice is taken
--   notify_message   the task as asynq encodes it, with no payload. Sending deletes it
--   notify_schedule  the name of the schedule, or ''

-- enqueueWithPayload makes a task pending, given a new ID and its message. A worker then takes it through its limits.
local function enqueueWithPayload(id, message, payload)
  local field, length = '\18', #payload -- protobuf's field 2, and its length as a varint
  while length >= 128 do
    field, length = field .. string.char(128 + length % 128), math.floor(length / 128)
  end
  redis.call('HSET', tasks .. id, 'msg', message .. field .. string.char(length) .. payload, 'state', 'pending')
  local time = redis.pcall('TIME') -- a proxy may refuse it
  if type(time) == 'table' and time[1] then
    redis.call('HSET', tasks .. id, 'pending_since', time[1] .. string.format('%06d000', tonumber(time[2])))
  end
  redis.call('LPUSH', pending, id)
end

-- keepNotice stores args.noticeID, args.noticeMessage and args.noticeSchedule, unless the hash has had a notice.
local function keepNotice(hash)
  if redis.call('HSETNX', hash, 'notify_id', args.noticeID) == 1 then
    redis.call('HSET', hash, 'notify_message', args.noticeMessage, 'notify_schedule', args.noticeSchedule)
  end
end

-- sendNotice enqueues the task of a hash's notice, if that is yet to be sent. A summary has the
-- fields of Summary in ../../../scheduler/notify.go, apart from schedule. A missing count is 0.
local function sendNotice(hash, summary)
  local id, message, schedule = unpack(redis.call('HMGET', hash, 'notify_id', 'notify_message', 'notify_schedule'))
  if not message then
    return
  end
  local payload = '{"id":' .. cjson.encode(summary.id) .. ',"schedule":' .. cjson.encode(schedule) ..
    ',"state":"' .. summary.state .. '","error":' .. cjson.encode(summary.error or '')
  for _, count in ipairs({'total', 'done', 'failed', 'cancelled', 'skipped', 'unknown'}) do
    payload = payload .. string.format(',"%s":%d', count, tonumber(summary[count] or 0))
  end
  enqueueWithPayload(id, message, payload .. '}')
  redis.call('HDEL', hash, 'notify_message')
end

-- A task whose type has a callback keeps that in its own hash, from when a worker could end it. See ../callback.go.
--   sluice_callback_id, sluice_callback_message  as notify_id and notify_message
--   sluice_callback_head                         the start of its payload, with the task's own
--   sluice_callback_reply                        the members of its payload that hold the reply, if there is one

-- keepCallback stores the callbackID, callbackMessage and callbackHead of a table, if it has them.
local function keepCallback(id, from)
  if from.callbackID then
    redis.call('HSET', tasks .. id,
      'sluice_callback_id', from.callbackID, 'sluice_callback_message', from.callbackMessage, 'sluice_callback_head', from.callbackHead)
  end
end

-- sendCallback enqueues the callback of a task that ends, if it has one. The payload is an Outcome in ../../../scheduler/notify.go.
local function sendCallback(id, state, reason, mergedInto)
  local key, fields = tasks .. id, {'sluice_callback_id', 'sluice_callback_message', 'sluice_callback_head', 'sluice_callback_reply'}
  local call, callbackID, message, head, reply = unpack(redis.call('HMGET', key, 'sluice_call', unpack(fields)))
  if not callbackID then
    return
  end
  if state == 'cancelled' and call == 'answered' then
    state = 'done'
  elseif state == 'cancelled' and call then
    state, reason = 'unknown', 'outcome unknown: it was cancelled after its call had begun'
  end
  local outcome = ',"state":"' .. state .. '","error":' .. cjson.encode(reason or '')
  if mergedInto then
    outcome = outcome .. ',"merged_into":' .. cjson.encode(mergedInto)
  end
  enqueueWithPayload(callbackID, message, head .. outcome .. (reply or '') .. '}')
  redis.call('HDEL', key, unpack(fields))
end

