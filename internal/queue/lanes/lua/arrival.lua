-- Runs right after a block on the pending list has ended, and claims the task that ended it if the queue is otherwise idle.
-- See ../watcher.go.
--
-- args.claimEnd   when the claim would lapse if the block had taken no time
-- args.timer      a key that was set just before the block. Without it nothing is claimed
-- args.timerLife  the TTL that it was given, in milliseconds
--
-- Reply: as claim.lua's
local claimedCount = redis.call('ZCARD', claimed)
local id = args.timer and not paused and claimedCount == 0 and redis.call('LINDEX', pending, '-1')
local timerLeft = id and redis.call('PTTL', args.timer)
if timerLeft and timerLeft > 0 then
  local claimEnd = args.claimEnd + (args.timerLife - timerLeft) * 1000
  local record, _, message = readTask(id)
  -- With a gate due soon, claim.lua has to share the slots between its lanes and new tasks.
  local _, firstDue = first(due)
  if message and not (firstDue and tonumber(firstDue) < claimEnd) then
    redis.call('ZADD', claimed, string.format('%d', claimEnd), id)
    redis.call('PEXPIRE', claimed, LONGEST_CLAIM / 1000)
    return {'view', view(1), 'pendingQuota', 1, 'pending', {record}}
  end
end
return {'view', view(claimedCount)}
