-- Moves a task that was started back to a lane, leaving its message untouched.
--
-- ARGV[1]   now
-- ARGV[2]   id
-- ARGV[3]   attempt: the one that started it
-- ARGV[4]   lane
-- ARGV[5]   place
-- ARGV[6]   pushedBack: when an API first refused it, or 0
-- ARGV[7]   gate: the one that refused it
-- ARGV[8]   dueAt: when to try that gate again
-- ARGV[9]   earliestRunAt: see run_at.lua
-- ARGV[10]  pace: likewise
-- ARGV[11]  hold: what its next start has to wait for, or ''; see Hold in task.go
-- ARGV[12]  asks: see ../../asks.go
--
-- Reply: 1, or 0 if that attempt no longer has the task, as when this call was sent before
local now, id, lane, dueAt = ARGV[1], ARGV[2], ARGV[4], ARGV[8]
local task = redis.call('HMGET', tasks .. id, 'state', 'sluice')
if task[1] ~= 'active' or task[2] ~= '@' .. ARGV[3] then
  return 0
end
redis.call('LREM', asynq .. 'active', '1', id)
redis.call('ZREM', asynq .. 'lease', id)
forgetCall(id, ARGV[3])
if ARGV[11] ~= '' then
  redis.call('HSET', tasks .. id, 'sluice_hold', ARGV[11])
end
joinLane(id, lane, ARGV[5], runAt(lane, ARGV[9], now, dueAt, ARGV[10]), ARGV[7], dueAt, now, ARGV[12], ARGV[6])
return 1
