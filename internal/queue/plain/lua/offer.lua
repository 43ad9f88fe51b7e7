-- Puts tasks of unknown types back at the front of the pending list, where plain asynq workers take
-- them. They are claimed, so Sluice's workers pass over them. See ../../lanes/lua/claim.lua.
--
-- A type may be one that only a later version of Sluice's workers knows. So one task goes first, as a
-- trial. If the plain worker has no handler for it, the task is put back as it was, and no other is offered.
--
--   <base>offered       list: the tasks on offer, oldest first
--   <base>trial:<lane>  hash: the task's id, message, mark, place and runAt; seenActive, when it was first
--                       seen running; and in the end the verdict, "handled" or "unhandled"
--
-- args.now
-- args.claimEnd
-- args.pendingSince  in Unix nanoseconds
-- args.types         each has its unknown lane, and its type gate
--
-- Reply: 1
local MOST_OFFERED, LIFE_MILLIS, TIME_TO_FIND_HANDLER = 200, '60000', 1e6
local claimed, offered = base .. 'claimed', base .. 'offered'

-- undoTrial parks a task again that a plain worker has failed.
local function undoTrial(trial, kind, state)
  local id, message, mark, place, runAt = unpack(redis.call('HMGET', trial, 'id', 'message', 'mark', 'place', 'runAt'))
  redis.call('ZREM', asynq .. state, id)
  joinLane({id = id, lane = kind.lane, place = place, asks = '', gate = kind.gate, dueAt = args.now}, runAt)
  redis.call('HSET', tasks .. id, 'msg', message, 'sluice', mark)
end

-- verdictOn gives the verdict of a type's trial, or nothing while that goes on or if there is none.
local function verdictOn(trial, kind)
  local id, verdict, seenActive = unpack(redis.call('HMGET', trial, 'id', 'verdict', 'seenActive'))
  if verdict or not id then
    return verdict
  end
  local state, mark, message = unpack(redis.call('HMGET', tasks .. id, 'state', 'sluice', 'msg'))
  if state == 'scheduled' or state and not laneOf(mark) then -- one of Sluice's workers has had it since
    redis.call('DEL', trial)
    return nil
  elseif state == 'active' and not seenActive then
    redis.call('HSET', trial, 'seenActive', args.now)
    return nil
  elseif state == 'pending' or state == 'active' and args.now - seenActive < TIME_TO_FIND_HANDLER then
    return nil
  elseif (state == 'retry' or state == 'archived') and string.find(message, 'handler not found for task', 1, true) then
    undoTrial(trial, kind, state)
    verdict = 'unhandled'
  else
    redis.call('HDEL', tasks .. id, 'sluice')
    verdict = 'handled'
  end
  redis.call('DEL', trial)
  redis.call('HSET', trial, 'verdict', verdict)
  redis.call('PEXPIRE', trial, LIFE_MILLIS)
  return verdict
end

local onTrial = {}
for _, kind in ipairs(args.types) do
  kind.trial = base .. 'trial:' .. kind.lane
  kind.verdict = verdictOn(kind.trial, kind)
  onTrial[redis.call('HGET', kind.trial, 'id') or ''] = true
end

-- Forget the tasks that have been taken. If one fails and comes back, its wait for a worker starts anew.
local onOffer = {}
for _, id in ipairs(redis.call('LRANGE', offered, '0', '-1')) do
  local state, mark = unpack(redis.call('HMGET', tasks .. id, 'state', 'sluice'))
  if state == 'pending' then
    onOffer[#onOffer + 1] = id
  else
    redis.call('ZREM', claimed, id)
    if state ~= 'scheduled' and laneOf(mark) and not onTrial[id] then
      redis.call('HDEL', tasks .. id, 'sluice')
    end
  end
end
local offeredBefore = #onOffer

local function offerFirst(kind, count)
  for _, id in ipairs(redis.call('ZRANGE', base .. 'lane:' .. kind.lane, '0', string.format('%d', count - 1))) do
    local state, mark, message = unpack(redis.call('HMGET', tasks .. id, 'state', 'sluice', 'msg'))
    local place, runAt = redis.call('ZSCORE', base .. 'lane:' .. kind.lane, id), redis.call('ZSCORE', asynq .. 'scheduled', id)
    leaveLane(id, kind.lane)
    if state == 'scheduled' and laneOf(mark) == kind.lane then
      if not kind.verdict then
        redis.call('HSET', kind.trial, 'id', id, 'message', message, 'mark', mark, 'place', place, 'runAt', runAt)
        redis.call('PEXPIRE', kind.trial, LIFE_MILLIS)
      end
      redis.call('ZREM', asynq .. 'scheduled', id)
      redis.call('HSET', tasks .. id, 'state', 'pending', 'pending_since', args.pendingSince)
      redis.call('ZADD', claimed, args.claimEnd, id)
      onOffer[#onOffer + 1] = id
    end
  end
end

for i, kind in ipairs(args.types) do
  local share = math.ceil((MOST_OFFERED - #onOffer) / (#args.types - i + 1))
  if redis.call('EXISTS', kind.trial) == 0 then
    offerFirst(kind, 1)
  elseif kind.verdict == 'handled' and share > 0 then
    offerFirst(kind, share)
  end
end

-- The new ones go behind those that are still on offer, and ahead of all other tasks.
if #onOffer > offeredBefore then
  for i = 1, offeredBefore do
    redis.call('LREM', pending, '-1', onOffer[i])
  end
  for i = #onOffer, 1, -1 do
    redis.call('RPUSH', pending, onOffer[i])
  end
  redis.call('PEXPIRE', claimed, '30000')
end
redis.call('DEL', offered)
if #onOffer > 0 then
  redis.call('RPUSH', offered, unpack(onOffer))
  redis.call('PEXPIRE', offered, LIFE_MILLIS)
end
return 1
