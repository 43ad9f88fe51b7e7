-- Claims the pending tasks that may be urgent, wherever in the list they are. Each task is looked at
-- about once, by whichever worker comes first, so a long list costs no more than it took to enqueue.
--
--   <base>searched  hash: "last" -> the newest task looked at, "kept" -> the newest that was not claimed.
--                   Each is "<since when it is pending> <ID>", since a retry brings an ID back at the new end
--
-- args.now
-- args.claimEnd  when the claims lapse
-- args.types     each has a prefix, with which the type of an urgent task starts
--
-- Reply: view; tasks, as in claim.lua; and more, if there is more to look at
local MOST_LOOKED_AT, MOST_CLAIMED, MOST_BYTES = 2000, 64, 4 * 1024 * 1024
local searched = base .. 'searched'

local unseen = redis.call('LLEN', pending)
if unseen == 0 or paused then
  return {'view', view(redis.call('ZCARD', claimed))}
end

local function cursorAt(id)
  return (redis.call('HGET', tasks .. id, 'pending_since') or '-') .. ' ' .. id
end

for _, cursor in ipairs(redis.call('HMGET', searched, 'last', 'kept')) do
  local id = cursor and string.match(cursor, '^%S+ (.*)')
  local position = id and cursorAt(id) == cursor and redis.call('LPOS', pending, id)
  if position then
    unseen = position -- new tasks join the list at its start
    break
  end
end

-- asynq's message starts with the type: a tag, its length in one or two bytes, and the text.
local function mayBeUrgent(message)
  local from = (string.byte(message, 2) or 0) < 128 and 3 or 4
  for _, urgentType in ipairs(args.types) do
    if string.sub(message, from, from + #urgentType.prefix - 1) == urgentType.prefix then
      return true
    end
  end
  return false
end

local found, bytes, last, kept = {}, 0, nil, nil
local ids = unseen > 0 and redis.call('LRANGE', pending, string.format('%d', math.max(unseen - MOST_LOOKED_AT, 0)), string.format('%d', unseen - 1)) or {}
for i = #ids, 1, -1 do
  if #found == MOST_CLAIMED or bytes > MOST_BYTES then
    break
  end
  local id = ids[i]
  local message = redis.call('HGET', tasks .. id, 'msg') or ''
  local isCandidate = mayBeUrgent(message)
  local claimEnd = tonumber(isCandidate and redis.call('ZSCORE', claimed, id) or 0)
  if not isCandidate then
    kept = id
  elseif claimEnd > tonumber(now) and claimEnd < now + LONGEST_CLAIM then
    unseen = 0 -- those behind it wait for the round that has it, to keep their order
    break
  else
    local mark, hold, call = unpack(redis.call('HMGET', tasks .. id, 'sluice', 'sluice_hold', 'sluice_call'))
    redis.call('ZADD', claimed, args.claimEnd, id)
    found[#found + 1] = claimedTask(id, message, mark, hold, call)
  end
  last, unseen, bytes = id, unseen - 1, bytes + #message
end
if last then
  redis.call('HSET', searched, 'last', cursorAt(last))
end
if kept then
  redis.call('HSET', searched, 'kept', cursorAt(kept))
end
redis.call('PEXPIRE', searched, '30000')
if #found > 0 then
  redis.call('PEXPIRE', claimed, LONGEST_CLAIM / 1000)
end
return {'view', view(redis.call('ZCARD', claimed)), 'more', unseen > 0, 'tasks', found}
