-- Claims a tick. In the same step it enqueues the tick's task, or notes that its
-- batch has yet to be enqueued, so that a crash cannot lose the tick.
--
--   <base>schedule:<name>  hash: last, outcome and by are the tick, result and attempt of
--                          the latest claim; run is the ID of the latest task or batch;
--                          for spec and since, see open.lua; for noted_*, note.lua
--   <base>owed:<name>      zset: tick whose batch is not yet fully enqueued -> when
--                          the lease on it ends, in Unix milliseconds
--
-- args.now          see put.lua
-- args.safetyNet    see put.lua
-- args.schedule     its name
-- args.tick         in Unix milliseconds
-- args.attempt      random text, by which a resent call is recognised
-- args.run          the ID of the tick's task or batch
-- args.skipOverlap  to skip the tick while the previous task goes on, or an earlier batch is not fully enqueued
-- args.byHand       for a run beside the ticks, which leaves the latest claim as it is
-- args.tasks        one task, as for putTask in put.lua; none for a batch
-- and those of keepNotice in notice.lua, if the task has a notice
--
-- Reply: "enqueued", "skipped", or "taken" if another replica was first
local record, owed, tick = base .. 'schedule:' .. args.schedule, base .. 'owed:' .. args.schedule, args.tick
local last, by, outcome, previous = unpack(redis.call('HMGET', record, 'last', 'by', 'outcome', 'run'))
local byHand = args.byHand
if byHand and previous == args.run then
  return 'enqueued'
elseif not byHand and last and tonumber(last) >= tonumber(tick) then
  return by == args.attempt and outcome or 'taken'
end

local function overlaps()
  if not args.tasks then
    return redis.call('EXISTS', owed) == 1
  end
  local state = redis.call('HGET', tasks .. previous, 'state')
  return state and state ~= 'archived' and state ~= 'completed'
end

-- No script sees the end of a task that is deleted or archived from outside, so each tick looks for some.
local notices = base .. 'notices:' .. args.schedule
for _, run in ipairs(redis.call('SRANDMEMBER', notices, '20')) do
  local state = redis.call('HGET', tasks .. run, 'state')
  if state == 'completed' then
    notifyOfRun(run, 'done')
  elseif not state or state == 'archived' then
    notifyOfRun(run, 'failed', (state or 'deleted') .. ' outside Sluice')
  end
end

outcome = 'enqueued'
if args.skipOverlap and previous and overlaps() then
  outcome = 'skipped'
elseif args.tasks then
  local state = putTask(args.tasks[1])
  if state == 'duplicate' or state == 'conflict' then
    outcome = 'skipped'
  elseif args.noticeID then
    keepNotice(base .. 'notice:' .. args.run)
    redis.call('SADD', notices, args.run)
  end
else
  redis.call('ZADD', owed, '0', tick)
end
if not byHand then
  redis.call('HSET', record, 'last', tick, 'by', args.attempt, 'outcome', outcome)
end
if outcome == 'enqueued' then
  redis.call('HSET', record, 'run', args.run)
end
return outcome
