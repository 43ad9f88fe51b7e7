-- Replaces asynq's script that makes scheduled tasks and retries pending when their time
-- comes. A parked task is in the scheduled set only so that plain asynq would
-- still run it. Here it stays parked, and its time moves on by half its wait so
-- far, within 30 s and an hour.
--
-- args.areRetries   to go through the retry set, and not the scheduled one
-- args.seconds      now, in Unix seconds
-- args.nanoseconds  now, in Unix nanoseconds
-- args.groupPrefix  starts the keys of aggregation groups
--
-- Reply: how many tasks it handled; asynq calls again until there are none
local delayed, seconds = asynq .. (args.areRetries and 'retry' or 'scheduled'), tonumber(args.seconds)
local dueTasks = redis.call('ZRANGEBYSCORE', delayed, '-inf', args.seconds, 'WITHSCORES', 'LIMIT', '0', '100')

-- pendingSince counts the time in which no worker ran toward a task's expiry, but not asynq's usual delay.
local function pendingSince(dueAt)
  local USUAL_DELAY = 6
  return not args.areRetries and dueAt + USUAL_DELAY < seconds and string.format('%d', dueAt + USUAL_DELAY) .. '000000000' or args.nanoseconds
end

for i = 1, #dueTasks, 2 do
  local id = dueTasks[i]
  local task = redis.call('HMGET', tasks .. id, 'sluice', 'group')
  local lane = not args.areRetries and laneOf(task[1])
  local place = lane and redis.call('ZSCORE', base .. 'lane:' .. lane, id)
  redis.call('ZREM', delayed, id)
  if place then
    local more = math.min(math.max((seconds - tonumber(place) / 1e6) / 2, 30), 3600)
    redis.call('ZADD', delayed, string.format('%d', seconds + math.floor(more)), id)
  elseif task[2] and task[2] ~= '' then
    redis.call('HSET', tasks .. id, 'state', 'aggregating')
    redis.call('ZADD', args.groupPrefix .. task[2], args.seconds, id)
  else
    redis.call('HSET', tasks .. id, 'state', 'pending', 'pending_since', pendingSince(tonumber(dueTasks[i + 1])))
    redis.call('LPUSH', pending, id)
  end
end
return #dueTasks / 2
