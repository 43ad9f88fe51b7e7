-- park puts a task that is in none of asynq's lists in a lane. A parking has
--   id, lane, place, asks, type, gate, dueAt, since  see joinLane in lane.lua
--   pace                                       the seconds that each task ahead of it takes, if known
--
-- Plain asynq would run the task a little after it can expect to start, which matters only if Sluice
-- is taken away. args.earliestRunAt is that time, in Unix seconds, for a task that is due now.
local function park(parking)
  local ahead = parking.pace and redis.call('ZCARD', base .. 'lane:' .. parking.lane) * parking.pace or 0
  local wait = math.max(0, parking.dueAt - args.now) / 1e6 + ahead
  joinLane(parking, string.format('%d', args.earliestRunAt + math.floor(wait)))
end

