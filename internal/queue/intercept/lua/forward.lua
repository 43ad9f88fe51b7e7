-- Replaces asynq's script that makes scheduled tasks pending when their time
-- comes. A parked task is in the scheduled set only so that plain asynq would
-- still run it. Here it stays parked, and its time moves on by half its wait so
-- far, within 30 s and an hour.
--
-- args.seconds      now, in Unix seconds
-- args.nanoseconds  now, in Unix nanoseconds
-- args.groupPrefix  starts the keys of aggregation groups
--
-- Reply: how many tasks it handled; asynq calls again until there are none
local scheduled, seconds = asynq .. 'scheduled', tonumber(args.seconds)
local dueTasks = redis.call('ZRANGEBYSCORE', scheduled, '-inf', args.seconds, 'LIMIT', '0', '100')
for _, id in ipairs(dueTasks) do
  local task = redis.call('HMGET', tasks .. id, 'sluice', 'group')
  local lane = laneOf(task[1])
  local place = lane and redis.call('ZSCORE', base .. 'lane:' .. lane, id)
  redis.call('ZREM', scheduled, id)
  if place then
    local more = math.min(math.max((seconds - tonumber(place) / 1e6) / 2, 30), 3600)
    redis.call('ZADD', scheduled, string.format('%d', seconds + math.floor(more)), id)
  elseif task[2] and task[2] ~= '' then
    redis.call('HSET', tasks .. id, 'state', 'aggregating')
    redis.call('ZADD', args.groupPrefix .. task[2], args.seconds, id)
  else
    redis.call('HSET', tasks .. id, 'state', 'pending', 'pending_since', args.nanoseconds)
    redis.call('LPUSH', pending, id)
  end
end
return #dueTasks
