-- Moves the store forward in time, in one step.
--
-- KEYS[1]  the shared clock's record
-- ARGV[1]  micros: how far, in µs
-- ARGV[2]  millis: the same in ms, for TTLs
-- ARGV[3]  seconds: the same in whole seconds, for asynq's times
-- ARGV[4]  prefix: starts each of Sluice's keys
--
-- Reply: 1
local micros, millis, seconds, prefix = ARGV[1], tonumber(ARGV[2]), ARGV[3], ARGV[4]

local function age(key)
  local left = redis.call('PTTL', key)
  if left > millis then
    redis.call('PEXPIRE', key, string.format('%d', left - millis))
  elseif left >= 0 then
    redis.call('DEL', key)
  end
end

redis.call('INCRBY', KEYS[1], micros)
for _, key in ipairs(redis.call('KEYS', '*')) do
  local queue, state = key:match('^(asynq:{.*}:)(%a+)$')
  if key:sub(1, #prefix) == prefix then
    -- No limit depends on a key expiring, and a limiter that has yet to see the jump would take that for lost data.
    -- The holders of concurrency slots would have renewed them meanwhile, and a worker's round would have ended.
    if key:match('}:slots$') or key:match('}:claimed$') then
      for _, holder in ipairs(redis.call('ZRANGE', key, 0, -1)) do
        redis.call('ZINCRBY', key, micros, holder)
      end
    end
  elseif state == 'scheduled' or state == 'retry' then
    -- asynq goes by the machine's clock, so its times come closer instead.
    for _, id in ipairs(redis.call('ZRANGE', key, 0, -1)) do
      if state == 'retry' or not isParked(queue, id) then
        redis.call('ZINCRBY', key, '-' .. seconds, id)
      end
    end
  elseif state == 'pending' then
    -- An expiry counts from this time, which is in ns on the machine's clock too.
    for _, id in ipairs(redis.call('LRANGE', key, 0, -1)) do
      if micros ~= '0' and redis.call('HEXISTS', queue .. 't:' .. id, 'pending_since') == 1 then
        redis.call('HINCRBY', queue .. 't:' .. id, 'pending_since', '-' .. micros .. '000')
      end
    end
  elseif not key:match('^asynq:servers:') and not key:match('^asynq:workers:') then -- heartbeats would have renewed those
    age(key)
  end
end
return 1
