-- Finds the tasks that cannot wait for a round to come to them: pending ones that may be urgent or have terms, wherever
-- in the list they are, and those whose expiry is due or whose twin may replace them. It also checks sequences.
-- One worker searches at a time, and each pending task is looked at about once, so a long list costs no more than it took to enqueue.
--
--   <base>searched:<digest of the types>  hash: "by" and "until" -> the worker that is searching; "last" and "kept" -> the
--       newest task that has been seen to, and one to fall back on. Each is "<since when it is pending> <ID>", since a retry brings an ID back
--
-- args.now
-- args.claimEnd   until when the worker has the search, and the urgent tasks that it finds
-- args.worker, args.digest
-- args.types      each has a prefix, with which the types to find start, and urgent if they are to be claimed
-- args.seen       each has a cursor. They are tasks that the worker's last search has seen to, newest first
-- args.finishes   to look for no more tasks, since that search has reached the new end of the list
-- args.missed     the ID of a task that a round has met before any search
--
-- Reply: the fields of Found in ../search.go
local MOST_LOOKED_AT, MOST_FOUND, MOST_BYTES, LONGEST_HELD = 2000, 256, 4 * 1024 * 1024, 10e6
local searched = base .. 'searched:' .. args.digest

local searcher, searchEnd, last, kept = unpack(redis.call('HMGET', searched, 'by', 'until', 'last', 'kept'))
local isTaken = searcher and searcher ~= args.worker and isInForce(searchEnd)
if paused or isTaken then
  return {'view', view(redis.call('ZCARD', claimed)), 'busy', isTaken}
end

local function cursorAt(id)
  return (redis.call('HGET', tasks .. id, 'pending_since') or '0') .. ' ' .. id
end

local function idAt(cursor)
  local id = cursor and string.match(cursor, '^%S+ (.*)')
  return id and cursorAt(id) == cursor and id
end

-- moveOn takes cursors, newest first, and keeps the first two whose tasks are still pending.
local function moveOn(cursors)
  local valid = {}
  for _, cursor in ipairs(cursors) do
    if #valid < 2 and cursor ~= valid[1] and idAt(cursor) then
      valid[#valid + 1] = cursor
    end
  end
  last, kept = valid[1] or false, valid[2] or false
end

local cursors = {}
for i, seen in ipairs(args.seen or {}) do
  cursors[i] = seen.cursor
end
cursors[#cursors + 1] = last
cursors[#cursors + 1] = kept
if args.missed then
  local state, member = unpack(redis.call('HMGET', tasks .. args.missed, 'state', 'sluice_sequence'))
  cursors = state == 'pending' and not member and {} or cursors
end
moveOn(cursors)

-- varint gives the number at a position of a protobuf message, and the position after it.
local function varint(message, at)
  local value, scale, byte = 0, 1, string.byte(message, at) or 0
  while byte >= 128 do
    value, scale, at = value + (byte - 128) * scale, scale * 128, at + 1
    byte = string.byte(message, at) or 0
  end
  return value + byte * scale, at + 1
end

-- isWanted tells whether a message is of one of the types or has a Deadline, and whether it may be urgent.
-- asynq writes the fields in order, and the type is the first.
local function isWanted(message)
  local DEADLINE_TAG, BYTES = 72, 2
  local length, at = varint(message, 2)
  local wanted, urgent = false, false
  for _, kind in ipairs(args.types or {}) do
    if string.sub(message, at, at + #kind.prefix - 1) == kind.prefix then
      wanted, urgent = true, urgent or kind.urgent
    end
  end
  at = at + length
  while not wanted do
    local tag = string.byte(message, at)
    if not tag or tag >= DEADLINE_TAG then
      return tag == DEADLINE_TAG
    end
    length, at = varint(message, at + 1)
    at = at + (tag % 8 == BYTES and length or 0)
  end
  return true, urgent
end

-- 1. Look at the pending tasks that have come since the cursor. New ones join the list at its start.

local found, bytes, lastId, keptId = {}, 0, nil, nil
local resumesAt = not args.finishes and last and redis.call('LPOS', pending, idAt(last))
local unseen, isCaughtUp = resumesAt or args.finishes and 0 or redis.call('LLEN', pending), true
local ids = unseen > 0 and redis.call('LRANGE', pending, string.format('%d', math.max(unseen - MOST_LOOKED_AT, 0)), string.format('%d', unseen - 1)) or {}
for i = #ids, 1, -1 do
  if #found == MOST_FOUND or bytes > MOST_BYTES then
    break
  end
  local id = ids[i]
  local message = redis.call('HGET', tasks .. id, 'msg') or ''
  local wanted, urgent = isWanted(message)
  local claimEnd = urgent and redis.call('ZSCORE', claimed, id)
  if claimEnd and claimEnd ~= args.claimEnd and isInForce(claimEnd) then
    unseen, isCaughtUp = 0, false -- those behind it wait for the round that has it, to keep their order
    break
  elseif urgent then
    redis.call('ZADD', claimed, args.claimEnd, id)
    redis.call('PEXPIRE', claimed, LONGEST_CLAIM / 1000)
  end
  if wanted then
    found[#found + 1] = readTask(id)
  else
    keptId = id
  end
  lastId, unseen, bytes = id, unseen - 1, bytes + #message
end
-- With no types it is only for Deadlines. A list that drains as fast as this looks at it is left to the rounds.
local more = unseen > 0 and (args.types or resumesAt or #found > 0) and true or false
if #found == 0 and lastId then
  moveOn({cursorAt(lastId), last})
end

-- 2. Find the waiting tasks whose expiry is due.

local ending = {}
local dueIds = args.finishes and {} or redis.call('ZRANGEBYSCORE', expiries, '-inf', now, 'LIMIT', '0', MOST_FOUND)
for _, id in ipairs(dueIds) do
  if bytes > 2 * MOST_BYTES then
    more = true
    break
  end
  local record, state, message, mark = readTask(id)
  local isParked = state == 'scheduled' and laneOf(mark)
  if state == 'active' then -- it may yet have to wait again
    redis.call('ZADD', expiries, string.format('%d', now + 1e6), id)
  elseif (isParked or state == 'pending' or state == 'retry') and redis.call('HEXISTS', tasks .. id, 'sluice_expiry') == 1 then
    ending[#ending + 1], bytes = {'task', record, 'from', isParked}, bytes + #message
  else
    redis.call('ZREM', expiries, id)
  end
end

-- 3. Check sequences. Those with twins wait for the search to catch up, but not for ever.

isCaughtUp = isCaughtUp and unseen == 0 and #found == 0
local dueSequences = redis.call('ZRANGEBYSCORE', sequences, '-inf', isCaughtUp and now or string.format('%d', now - LONGEST_HELD), 'LIMIT', '0', MOST_FOUND)
for _, sequence in ipairs(dueSequences) do
  redis.call('ZADD', sequences, nextCheck(), sequence)
  advance(sequence)
  local id = first(base .. 'sequence:' .. sequence)
  if id and bytes <= 2 * MOST_BYTES and nextTwin(id) then -- it could not be replaced when that came, as during a run
    local record, state, message, mark = readTask(id)
    if state == 'scheduled' or state == 'retry' then
      ending[#ending + 1], bytes = {'task', record, 'from', state == 'scheduled' and laneOf(mark)}, bytes + #message
    end
  end
end

redis.call('DEL', searched)
local hasWork = #found + #ending > 0
if hasWork then
  redis.call('HSET', searched, 'by', args.worker, 'until', args.claimEnd)
end
if last then
  redis.call('HSET', searched, 'last', last, 'kept', kept or last)
end
redis.call('PEXPIRE', searched, '30000')
return {
  'view', view(redis.call('ZCARD', claimed)), 'more', more or #dueIds == MOST_FOUND or #dueSequences == MOST_FOUND,
  'pending', found, 'ending', ending, 'last', lastId and cursorAt(lastId) or false, 'kept', keptId and cursorAt(keptId) or false,
}
