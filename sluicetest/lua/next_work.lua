-- Tells when a queue next has work.
--
-- KEYS[1]  the queue's gates, by when they are due
-- KEYS[2]  the tasks that workers are deciding on
-- KEYS[3]  the gates that they are to recheck
-- KEYS[4]  what keeps them from picking more gates to recheck
-- KEYS[5]  the tasks that expire, by when
-- KEYS[6]  the sequences, by when they are checked
-- ARGV[1]  queue: starts asynq's keys for the queue
-- ARGV[2]  now: in µs on the shared clock
--
-- Reply: {what is under way, as in ../idle.go; when the first gate or expiry is due, in µs on the
--   shared clock; when the first retry and the first scheduled task are due, in Unix seconds}. A time of 0 is none.
local PENDING, ACTIVE, DECIDING = 1, 2, 3
local queue = ARGV[1]
if redis.call('EXISTS', queue .. 'paused') == 1 then
  return {0, 0, 0, 0}
elseif redis.call('EXISTS', queue .. 'pending') == 1 then
  return {PENDING, 0, 0, 0}
elseif redis.call('EXISTS', queue .. 'active') == 1 then
  return {ACTIVE, 0, 0, 0}
elseif redis.call('EXISTS', KEYS[2]) == 1 or redis.call('EXISTS', KEYS[1], KEYS[3]) == 2 then
  return {DECIDING, 0, 0, 0}
elseif redis.call('ZCOUNT', KEYS[6], '-inf', ARGV[2]) > 0 then -- a check that is yet to be due is only a safety net
  return {DECIDING, 0, 0, 0}
end

-- A jump may follow, and a round that began just before it would outlast its claim.
redis.call('SET', KEYS[4], '1', 'PX', '1000')

local function firstScore(key)
  local score = redis.call('ZRANGE', key, 0, 0, 'WITHSCORES')[2]
  return score and math.max(tonumber(score), 1) or 0
end

local scheduled = 0
for _, id in ipairs(redis.call('ZRANGE', queue .. 'scheduled', 0, -1)) do
  if not isParked(queue, id) then
    scheduled = tonumber(redis.call('ZSCORE', queue .. 'scheduled', id))
    break
  end
end
local due, expiry = firstScore(KEYS[1]), firstScore(KEYS[5])
if expiry > 0 and (due == 0 or expiry < due) then
  due = expiry
end
return {0, due, firstScore(queue .. 'retry'), scheduled}
